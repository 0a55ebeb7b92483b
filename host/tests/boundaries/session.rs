//! Who may connect to the submitter, and what a driver that does is sent.

use std::process::Command;

use nmhost_protocol::abi::{Address, Answer, Call, ErrorKind, Event, Reply};
use nmhost_protocol::session::Request;
use nmhost_protocol::wire;

const CONNECT: Call = Call::Connect(Address::Submitter);
const WAIT: Call = Call::Wait { timeout_micros: None };

/// Runs a driver that makes these calls, and gives their answers. `command` calls its module `job.wasm`.
fn answers(command: &[&str], calls: &[Call]) -> Vec<Answer> {
    let (mut data, mut steps) = (String::new(), Vec::new());
    for (call, at) in [WAIT].iter().chain(calls).zip((1024..).step_by(256)) {
        let request = wire::encode(call);
        let text = String::from_iter(request.iter().map(|byte| format!("\\{byte:02x}")));
        data += &format!("(data (i32.const {at}) \"{text}\")");
        steps.push(format!("(call $show (call $call (i32.const {at}) (i32.const {})))", request.len()));
    }
    let (master, driver) = (steps[0].replace("call $show", "drop"), steps[1..].concat());
    // `show` prints an answer as a frame.
    let module = format!(
        r#"(module
        (import "nmhost_v1" "call" (func $call (param i32 i32) (result i32)))
        (import "nmhost_v1" "take" (func $take (param i32)))
        (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
        (memory (export "memory") 1)
        {data}
        (func $show (param $length i32)
            (i32.store (i32.const 8192) (local.get $length))
            (call $take (i32.const 8196))
            (i32.store (i32.const 0) (i32.const 8192))
            (i32.store (i32.const 4) (i32.add (local.get $length) (i32.const 4)))
            (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 8))))
        (func (export "nmhost_master") (loop {master} (br 0)))
        (func (export "_start") {driver})
        (func (export "nmhost_task") (param i32 i32)))"#
    );
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("job.wasm"), wat::parse_str(module).unwrap()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_nmhost"))
        .current_dir(&dir)
        .env("NMHOST_COMPILE_CACHE", dir.path().join("compiled"))
        .env("NMHOST_SQL_MODULE", "job.wasm")
        .args([command[0], "--master", "local", "--timeout", "60s"])
        .args(&command[1..])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut frames = &output.stdout[..];
    std::iter::from_fn(|| wire::take_frame(&mut frames)).map(|frame| wire::decode(frame).unwrap()).collect()
}

fn is_denied(answer: &Answer) -> bool {
    answer.as_ref().is_err_and(|error| error.kind == ErrorKind::Denied)
}

#[test]
fn a_command_that_offers_no_session_denies_it() {
    let answers = answers(&["submit", "job.wasm"], &[CONNECT]);
    assert!(is_denied(&answers[0]), "{answers:?}");
}

#[test]
fn a_driver_connects_once_and_gets_one_statement_at_a_time() {
    let answers = answers(&["sql", "-e", "\nSELECT 1; SELECT 2"], &[CONNECT, CONNECT, WAIT]);
    let [Ok(Reply::Handle(channel)), second, Ok(Reply::Events(events))] = &answers[..] else {
        panic!("{answers:?}");
    };
    assert!(is_denied(second), "{second:?}");
    let message = wire::encode(&Request::Execute { statement: "\nSELECT 1;".into(), line: 1 }).into();
    assert_eq!(events, &[Event::Message { channel: *channel, message }]);
}
