//! Pipes a file's lines through `upper.wasm`, and prints how many come back, and the first.

use nmhost_sdk::SparkContext;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sc = SparkContext::new()?;
    let lines = sc.text_file(&std::env::args().nth(1).ok_or("usage: pipe INPUT")?).pipe(["upper.wasm"]);
    println!("{} {}", lines.count()?, lines.first()?);
    Ok(())
}
