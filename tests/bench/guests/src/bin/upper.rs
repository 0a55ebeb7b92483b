//! Prints its argument in capitals, or without one each line of stdin. The peers run a native build of it.

use std::io::{self, BufRead, BufWriter, Write};

fn main() -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match std::env::args().nth(1) {
        Some(text) => writeln!(stdout, "{}", text.to_uppercase())?,
        None => {
            io::stdin().lock().lines().try_for_each(|line| writeln!(stdout, "{}", line?.to_uppercase()))?
        }
    }
    stdout.flush()
}
