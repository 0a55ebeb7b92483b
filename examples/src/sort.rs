//! Sorts lines by their bytes.

use nmhost_sdk::SparkContext;

use crate::Usage;

pub fn run(args: &[String]) -> anyhow::Result<()> {
    let [input, output] = args else { anyhow::bail!(Usage) };
    SparkContext::new()?.text_lines(input).sort().save_as_text_file(output)?;
    Ok(())
}
