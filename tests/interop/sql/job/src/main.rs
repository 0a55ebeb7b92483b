//! `api FOLDER` checks the Rust API. `logic FILE FIRST` replays a JSON list of statements, from one of them on.

mod api;
mod logic;

fn main() -> nmhost_sql::Result<()> {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [name, folder] if name == "api" => api::check(folder),
        [name, file, first] if name == "logic" => logic::replay(file, first.parse().expect("it is a number")),
        other => panic!("cannot do {other:?}"),
    }
}
