//! The text of `DataFrame.show`, and a notebook's table, as Spark lays them out.

use unicode_width::UnicodeWidthStr;

use super::proto;
use super::relations::Planner;
use crate::analysis::Relation;
use crate::commands::rows;
use crate::error::Result;
use crate::expressions::format;
use crate::output::plain;
use crate::types::STRING;

const LEAST_WIDTH: usize = 3;

/// The names, and then each row's cells.
struct Shown {
    lines: Vec<Vec<String>>,
    /// Says that there are more rows, if there are.
    footer: String,
}

fn cells(planner: &Planner, input: Relation, count: i32, truncate: i32) -> Result<Shown> {
    let (count, truncate) = (count.clamp(0, i32::MAX - 1) as usize, truncate.max(0) as usize);
    let names = input.visible().map(|column| plain(&column.name, &[])).collect();
    let batch = planner.collect(&input.then(|plan| plan.limit(0, Some(count + 1)))?, "show")?;
    let cell = |column, row| {
        let text = plain(&format::shown(column, row, planner.analyzer.binder.zone), &[]);
        match truncate {
            0 => text,
            _ if text.chars().count() <= truncate => text,
            1..4 => text.chars().take(truncate).collect(),
            _ => text.chars().take(truncate - 3).chain("...".chars()).collect(),
        }
    };
    let rows = (0..count.min(batch.num_rows()))
        .map(|row| batch.columns().iter().map(|column| cell(column, row)).collect());
    let footer = (batch.num_rows() > count)
        .then(|| format!("only showing top {count} row{}", if count == 1 { "" } else { "s" }));
    Ok(Shown { lines: [names].into_iter().chain(rows).collect(), footer: footer.unwrap_or_default() })
}

fn widest<'t>(texts: impl Iterator<Item = &'t String>) -> usize {
    texts.map(|text| text.width()).fold(LEAST_WIDTH, usize::max)
}

fn padded(text: &str, width: usize, is_left: bool) -> String {
    let spaces = " ".repeat(width - text.width());
    if is_left { format!("{text}{spaces}") } else { format!("{spaces}{text}") }
}

pub fn text<'p>(planner: &Planner<'p>, show: &'p proto::ShowString) -> Result<Relation> {
    let Shown { lines, footer } = cells(planner, planner.input(&show.input)?, show.num_rows, show.truncate)?;
    let (names, mut text) = (&lines[0], String::new());
    if show.vertical {
        let (name_width, value_width) = (widest(names.iter()), widest(lines[1..].iter().flatten()));
        for (number, cells) in lines[1..].iter().enumerate() {
            text += &format!("{:-<1$}\n", format!("-RECORD {number}"), name_width + value_width + 5);
            for (name, cell) in names.iter().zip(cells) {
                text +=
                    &format!(" {} | {} \n", padded(name, name_width, true), padded(cell, value_width, true));
            }
        }
        text += if lines.len() == 1 { "(0 rows)" } else { &footer };
    } else {
        let widths =
            Vec::from_iter((0..names.len()).map(|column| widest(lines.iter().map(|line| &line[column]))));
        let rule = format!("+{}+\n", Vec::from_iter(widths.iter().map(|width| "-".repeat(*width))).join("+"));
        let line = |cells: &Vec<String>| {
            let cells =
                cells.iter().zip(&widths).map(|(cell, width)| padded(cell, *width, show.truncate <= 0));
            format!("|{}|\n", Vec::from_iter(cells).join("|"))
        };
        text = format!(
            "{rule}{}{rule}{}{rule}{footer}",
            line(names),
            String::from_iter(lines[1..].iter().map(line))
        );
    }
    rows(&[("show_string", STRING)], vec![vec![Some(text)]])
}

pub fn html<'p>(planner: &Planner<'p>, show: &'p proto::HtmlString) -> Result<Relation> {
    let Shown { lines, footer } = cells(planner, planner.input(&show.input)?, show.num_rows, show.truncate)?;
    let escaped = |text: &str| {
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
    };
    let mut text = String::from("<table border='1'>\n");
    for (number, cells) in lines.iter().enumerate() {
        let tag = if number == 0 { "th" } else { "td" };
        text += &format!(
            "<tr>{}</tr>\n",
            String::from_iter(cells.iter().map(|cell| format!("<{tag}>{}</{tag}>", escaped(cell))))
        );
    }
    text += &format!("</table>\n{footer}{}", if footer.is_empty() { "" } else { "\n" });
    rows(&[("html_string", STRING)], vec![vec![Some(text)]])
}
