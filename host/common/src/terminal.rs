//! Keeps untrusted text from acting on a terminal.

/// Escapes every control character but those in `kept`.
pub fn escape_controls(text: &str, kept: &[char]) -> String {
    let is_harmless = |c: char| !c.is_control() || kept.contains(&c);
    text.chars().map(|c| if is_harmless(c) { c.to_string() } else { c.escape_default().collect() }).collect()
}
