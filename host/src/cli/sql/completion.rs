//! What Tab completes: keywords and the driver's names, or a file's path inside quotes.

use std::collections::BTreeMap;

use rustyline::completion::{FilenameCompleter, Pair};

const KEYWORDS: &str = "ALL ANALYZE AND ANTI ARRAY AS ASC BETWEEN BIGINT BINARY BOOLEAN BY CACHE CASE CAST COLUMNS CREATE \
    CROSS CUBE CURRENT DATE DECIMAL DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END EXCEPT EXISTS EXPLAIN FALSE FILTER FIRST \
    FLOAT FOLLOWING FROM FULL FUNCTIONS GROUP GROUPING HAVING IF ILIKE IN INNER INSERT INT INTERSECT INTERVAL INTO IS JOIN \
    LAST LATERAL LEFT LIKE LIMIT LOCATION MAP NOT NULL NULLS OFFSET ON OPTIONS OR ORDER OUTER OVER OVERWRITE PARTITION \
    PARTITIONED PRECEDING RANGE REPLACE RIGHT RLIKE ROLLUP ROW ROWS SELECT SEMI SET SETS SHOW SMALLINT STRING STRUCT TABLE \
    TABLES TEMPORARY THEN TIMESTAMP TINYINT TRUE UNBOUNDED UNCACHE UNION USING VALUES VIEW VIEWS WHEN WHERE WINDOW WITH";

/// Gives where the word that ends `typed` starts, and what may replace it.
pub fn complete<'a>(typed: &str, names: impl FnOnce() -> &'a [String]) -> (usize, Vec<Pair>) {
    let is_inside = |quote| typed.matches(quote).count() % 2 == 1;
    let (start, mut candidates) = if is_inside('\'') {
        FilenameCompleter::new().complete_path(typed, typed.len()).unwrap_or_default()
    } else {
        let open_quote = typed.rfind('`').filter(|_| is_inside('`'));
        let start = open_quote.unwrap_or(typed.trim_end_matches(is_in_word).len());
        (start, words(&typed[start..], names()))
    };
    // Names come from files, and the editor prints them as they are.
    candidates.retain(|candidate| !candidate.replacement.contains(char::is_control));
    (start, candidates)
}

fn words(word: &str, names: &[String]) -> Vec<Pair> {
    let (is_quoted, start) = (word.starts_with('`'), word.trim_start_matches('`').to_lowercase());
    let is_lowercase = word.contains(char::is_lowercase);
    let keywords = KEYWORDS.split(' ').filter(|_| !is_quoted).map(|keyword| {
        let lowercase = keyword.to_lowercase();
        (lowercase.clone(), if is_lowercase { lowercase } else { keyword.into() })
    });
    let names = names.iter().map(|name| {
        let is_plain = !is_quoted && name.chars().all(is_in_word);
        (name.to_lowercase(), if is_plain { name.clone() } else { format!("`{}`", name.replace('`', "``")) })
    });
    let found = BTreeMap::from_iter(keywords.chain(names).filter(|(key, _)| key.starts_with(&start)));
    found.into_values().map(|text| Pair { display: text.clone(), replacement: text }).collect()
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_is_completed_in_any_case_and_quoted_if_it_must_be() {
        let names = ["Sales", "unit price", "count", "count", "sa\x1b[2J", "été"].map(String::from);
        for (typed, expected) in [
            ("sel", "select"),
            ("SEL", "SELECT"),
            ("FROM SA", "FROM Sales"),
            ("SELECT t.unit", "SELECT t.`unit price`"),
            ("SELECT `a`, `unit p", "SELECT `a`, `unit price`"),
            ("SELECT (cou", "SELECT (count"),
            ("SELECT É", "SELECT été"),
            ("FROM 'Cargo.t", "FROM 'Cargo.toml"),
        ] {
            let (start, found) = super::complete(typed, || &names);
            let completed =
                Vec::from_iter(found.iter().map(|it| format!("{}{}", &typed[..start], it.replacement)));
            assert_eq!(completed, [expected]);
        }
    }
}
