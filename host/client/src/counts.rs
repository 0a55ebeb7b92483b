//! Counts, as people read them.

/// Returns a count with its noun, such as `1 file` or `47,054 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    let mut digits = count.to_string();
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    format!("{digits} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn digits_are_in_groups_of_three() {
        let texts = [0, 1, 999, 1000, 123_456, 1_234_567].map(|count| super::counted(count, "row"));
        assert_eq!(texts, ["0 rows", "1 row", "999 rows", "1,000 rows", "123,456 rows", "1,234,567 rows"]);
    }
}
