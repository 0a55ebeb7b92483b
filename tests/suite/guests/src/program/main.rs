//! A plain WASI program that knows nothing of nmhost. Its arguments say what it does.

mod excess;
mod trespass;

use std::io::{self, Write};
use std::time::Duration;
use std::{env, fs, process, thread};

fn main() -> io::Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["echo", ref rest @ ..] => println!("{rest:?}"),
        ["env"] => env::vars().for_each(|(name, value)| println!("{name}={value:?}")),
        ["ids"] => println!("{} {}", shell_id(), env::var("CONTAINER_ID").unwrap()),
        ["cat", ref paths @ ..] => {
            paths.iter().try_for_each(|path| io::stdout().write_all(&fs::read(path)?))?;
        }
        ["write", path, text] => fs::write(path, text)?,
        ["copy-stdin"] => drop(io::copy(&mut io::stdin(), &mut io::stdout())?),
        // As C's `getchar` does, it takes an error for the end.
        ["count-stdin", code] => {
            println!("{}", io::stdin().lines().map_while(Result::ok).count());
            process::exit(code.parse().unwrap());
        }
        ["upper"] => {
            io::stdin().lines().try_for_each(|line| writeln!(io::stdout(), "{}", line?.to_uppercase()))?
        }
        ["convert", path, folder] => convert(path, folder)?,
        ["line-endings"] => print!("a\r\nb\rc\n\nd"),
        ["head"] => println!("{}", io::stdin().lines().next().unwrap()?),
        ["ls", path] => list(path)?,
        ["pieces", lines] => print_in_pieces(lines.parse().unwrap())?,
        ["exit", code, id] if shell_id() == id => process::exit(code.parse().unwrap()),
        ["exit", _, _] => {}
        ["succeed-on-try", number, folder] => succeed_on_try(number.parse().unwrap(), folder)?,
        ["count-until", file] => count_until(file)?,
        ["flood"] => loop {
            println!("{}", "x".repeat(1000));
        },
        ["panic"] => panic!("the program gives up"),
        ["spin"] => {
            println!("spinning");
            loop {
                std::hint::black_box(());
            }
        }
        ["sleep"] => {
            println!("sleeping");
            thread::sleep(Duration::from_secs(3600));
        }
        ["hoard"] => excess::hoard()?,
        ["exceed", limit] => excess::exceed(limit)?,
        ["read-any", ref paths @ ..] => trespass::read_any(paths),
        ["tamper", path, writable] => trespass::tamper(path, writable),
        ["share-scratch"] => trespass::share_scratch()?,
        ["connect", address] => drop(std::net::TcpStream::connect(address)?),
        _ => panic!("no such command: {arguments:?}"),
    }
    Ok(())
}

/// Writes the file's text in capitals beneath the folder. It then fails for `bad`, and waits for `slow`.
fn convert(path: &str, folder: &str) -> io::Result<()> {
    let (text, name) = (fs::read_to_string(path)?, path.rsplit('/').next().unwrap());
    fs::create_dir_all(format!("{folder}/upper"))?;
    fs::write(format!("{folder}/upper/{name}"), text.to_uppercase())?;
    match text.as_str() {
        "bad" => process::exit(3),
        "slow" => {
            println!("waiting");
            thread::sleep(Duration::from_secs(2));
        }
        _ => {}
    }
    Ok(())
}

fn shell_id() -> String {
    env::var("YARN_SHELL_ID").unwrap()
}

fn list(path: &str) -> io::Result<()> {
    let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().display().to_string()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    println!("{}", names.join(" "));
    Ok(())
}

/// Each line is this container's id twenty times, and each id is a write of its own.
fn print_in_pieces(lines: u32) -> io::Result<()> {
    for _ in 0..lines {
        for _ in 0..20 {
            print!("{}", shell_id());
            io::stdout().flush()?;
        }
        println!();
    }
    Ok(())
}

/// Prints this container's id and the next number, 200 times a second, until the file is there.
fn count_until(file: &str) -> io::Result<()> {
    for number in 1.. {
        println!("{} {number}", shell_id());
        if fs::exists(file)? {
            break;
        }
        thread::sleep(Duration::from_millis(5));
    }
    println!("{} end", shell_id());
    Ok(())
}

/// Each try leaves a file in the folder.
fn succeed_on_try(number: usize, folder: &str) -> io::Result<()> {
    let this = fs::read_dir(folder)?.count() + 1;
    fs::write(format!("{folder}/{this}"), "")?;
    process::exit(if this == number { 0 } else { 1 })
}
