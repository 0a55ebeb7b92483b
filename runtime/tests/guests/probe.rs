//! An ordinary Rust program, which the tests build for both previews of WASI.
//!
//! Each argument is a command. It prints one line for each: the result, or the kind of error.

use std::ffi::{CString, c_char};
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::{Duration, Instant, SystemTime};

unsafe extern "C" {
    fn symlink(target: *const c_char, path: *const c_char) -> i32;
}

fn main() {
    for command in std::env::args().skip(1) {
        match run(&command.split(' ').collect::<Vec<_>>()) {
            Ok(result) if result.is_empty() => println!("ok"),
            Ok(result) => println!("{result}"),
            Err(error) => println!("{:?}", error.kind()),
        }
    }
}

fn run(words: &[&str]) -> io::Result<String> {
    let number = |word: &str| word.parse::<u64>().unwrap();
    match *words {
        ["read", path] => return fs::read_to_string(path),
        ["size", path] => return Ok(fs::metadata(path)?.len().to_string()),
        ["list", path] => {
            let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().into_string().unwrap()));
            return Ok(names.collect::<io::Result<Vec<_>>>()?.join(","));
        }
        ["count", path] => return Ok(fs::read_dir(path)?.count().to_string()),
        ["readlink", path] => return Ok(fs::read_link(path)?.display().to_string()),
        ["write", path, text] => fs::write(path, text)?,
        ["append", path, text] => File::options().append(true).open(path)?.write_all(text.as_bytes())?,
        ["fill", path, bytes] => fs::write(path, vec![b'x'; number(bytes) as usize])?,
        ["write-at", path, offset, text] => {
            let mut file = File::options().write(true).create(true).open(path)?;
            file.seek(SeekFrom::Start(number(offset)))?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
        }
        ["resize", path, bytes] => File::options().write(true).open(path)?.set_len(number(bytes))?,
        ["touch", path] => File::open(path)?.set_modified(SystemTime::UNIX_EPOCH)?,
        ["hold", path] => std::mem::forget(File::open(path)?),
        ["mkdir", path] => fs::create_dir_all(path)?,
        ["remove", path] => fs::remove_file(path)?,
        ["remove-all", path] => fs::remove_dir_all(path)?,
        ["rename", from, to] => fs::rename(from, to)?,
        ["link", from, to] => fs::hard_link(from, to)?,
        ["symlink", target, path] => {
            let (target, path) = (CString::new(target)?, CString::new(path)?);
            // SAFETY: both are C strings that outlive the call.
            if unsafe { symlink(target.as_ptr(), path.as_ptr()) } != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        ["env"] => return Ok(format!("{:?}", std::env::vars().collect::<Vec<_>>())),
        ["stdin"] => {
            let mut text = String::new();
            io::stdin().read_to_string(&mut text)?;
            return Ok(text);
        }
        ["stderr", text] => eprint!("{text}"),
        ["print", bytes] => return Ok("x".repeat(number(bytes) as usize)),
        ["sleep", millis] => {
            let (began, time) = (Instant::now(), Duration::from_millis(number(millis)));
            std::thread::sleep(time);
            assert!(began.elapsed() >= time);
        }
        ["spin"] => loop {
            black_box(());
        },
        ["allocate", bytes] => std::mem::forget(black_box(vec![1_u8; number(bytes) as usize])),
        ["try-allocate", bytes] => black_box(&mut Vec::<u8>::new()).try_reserve(number(bytes) as usize)?,
        ["exit", code] => std::process::exit(number(code) as i32),
        ["panic"] => give_up(),
        ["thread"] => drop(std::thread::Builder::new().spawn(|| ())?),
        ["parallelism"] => return Ok(std::thread::available_parallelism()?.to_string()),
        ["listen"] => drop(std::net::TcpListener::bind("127.0.0.1:0")?),
        ["udp"] => drop(std::net::UdpSocket::bind("127.0.0.1:0")?),
        ["connect", address] => drop(std::net::TcpStream::connect(address)?),
        ["process"] => drop(std::process::Command::new("true").spawn()?),
        ["pid"] => return Ok(std::process::id().to_string()),
        ["temp-dir"] => return Ok(std::env::temp_dir().display().to_string()),
        ["current-dir"] => return Ok(std::env::current_dir()?.display().to_string()),
        ["canonicalize", path] => return Ok(fs::canonicalize(path)?.display().to_string()),
        ["lock", path] => File::open(path)?.lock()?,
        ["catch"] => drop(std::panic::catch_unwind(give_up)),
        _ => panic!("unknown command {words:?}"),
    }
    Ok(String::new())
}

#[inline(never)]
fn give_up() {
    panic!("the probe gave up");
}
