//! The last lines of a command, which say what its application wrote and where.

use nmhost_protocol::units::Size;
use nmhost_resource_manager::history::Save;

use crate::counted;

const MAX_LINES: usize = 10;

/// Returns a line for each save, or for each path if there are many saves. `unlisted` saves are only counted.
pub fn lines(saves: &[Save], unlisted: u64) -> Vec<String> {
    let merges = saves.len() > MAX_LINES;
    let (mut groups, mut left_out) = (Vec::<Vec<&Save>>::new(), unlisted);
    for save in saves {
        match groups.iter().position(|group| merges && group[0].path == save.path) {
            Some(place) => groups[place].push(save),
            None if groups.len() < MAX_LINES => groups.push(vec![save]),
            None => left_out = left_out.saturating_add(1),
        }
    }
    let rest = (left_out > 0).then(|| format!("and made {}", counted(left_out, "more save")));
    groups.iter().map(|group| line(group)).chain(rest).collect()
}

/// Describes one or more saves to one path.
fn line(saves: &[&Save]) -> String {
    let sum = |of: fn(&Save) -> u64| saves.iter().map(|save| of(save)).fold(0, u64::saturating_add);
    let (rows, files) = (counted(sum(|save| save.rows), "row"), counted(sum(|save| save.files), "file"));
    let size = Size(sum(|save| save.bytes));
    // The console escapes the other control characters.
    let path = saves[0].path.replace('\n', "\\n");
    match (saves.len() as u64, saves[0].partitions) {
        (1, 0) => format!("wrote {rows} to {path} ({files}, {size})"),
        (1, count) => format!("wrote {rows} to {path} ({files} in {}, {size})", counted(count, "partition")),
        // Partitions do not add up, since several saves may write the same one.
        (count, _) => format!("wrote {rows} to {path} in {} ({files}, {size})", counted(count, "save")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn save(path: &str, partitions: u64) -> Save {
        Save { path: path.into(), published: 0, rows: 47_054, files: 12, bytes: 3 << 20, partitions }
    }

    #[test]
    fn each_of_a_few_saves_has_one_line() {
        assert!(lines(&[], 0).is_empty());
        let expected = [
            "wrote 47,054 rows to lake/events (12 files in 3 partitions, 3 MiB)",
            "wrote 47,054 rows to lake/events (12 files, 3 MiB)",
            "wrote 47,054 rows to a\\nb (12 files, 3 MiB)",
        ];
        assert_eq!(lines(&[save("lake/events", 3), save("lake/events", 0), save("a\nb", 0)], 0), expected);
    }

    #[test]
    fn many_saves_are_merged_by_path_and_the_rest_are_counted() {
        let saves = Vec::from_iter((0..24).map(|number| save(&format!("out{}", number % 12), 3)));
        let said = lines(&saves, 5);
        assert_eq!(said.len(), MAX_LINES + 1);
        assert_eq!(said[0], "wrote 94,108 rows to out0 in 2 saves (24 files, 6 MiB)");
        assert_eq!(said[MAX_LINES], "and made 9 more saves");
    }
}
