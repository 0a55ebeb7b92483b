//! The names of a table's part files.

use super::{MAX_NAME_BYTES, MAX_PARTITION_KEYS};
use crate::abi::{ErrorKind, HostError};
use crate::listing::is_hidden;

const TOKEN_DIGITS: usize = 16;

/// Puts a write's token before the extension, as in `day=1/part-00000-TOKEN.csv`. No other write uses that name, so
/// deleting it is harmless however late the request arrives.
pub fn unique_name(name: &str, token: u64) -> String {
    let start = name.rfind('/').map_or(0, |slash| slash + 1);
    let (stem, extension) = name.split_at(name[start..].find('.').map_or(name.len(), |dot| start + dot));
    format!("{stem}-{token:0TOKEN_DIGITS$x}{extension}")
}

/// The token in a file's name, if that looks like one from [`unique_name`].
pub fn token_of(file_name: &str) -> Option<&str> {
    let (_, token) = file_name.split('.').next()?.rsplit_once('-')?;
    (token.len() == TOKEN_DIGITS && token.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(token)
}

/// Refuses a name that is not a visible file, in the table's folder or beneath its partition folders.
pub fn check_part_name(name: &str) -> Result<(), HostError> {
    let is_plain =
        |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len()) && !is_hidden(name) && !name.contains('\0');
    let is_partition =
        |(depth, name): (usize, &str)| depth < MAX_PARTITION_KEYS && is_plain(name) && name.contains('=');
    let mut names = name.rsplit('/');
    if names.next().is_some_and(is_plain) && names.enumerate().all(is_partition) {
        return Ok(());
    }
    let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    Err(HostError::new(ErrorKind::Invalid, format!("{name:?} cannot be the name of a part")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unique_name_keeps_its_start_and_its_extension() {
        let name = unique_name("v=1.5/part-00000.csv.gz", 0xab);
        assert_eq!(name, "v=1.5/part-00000-00000000000000ab.csv.gz");
        assert_eq!([&name[6..], "part-00000.csv.gz"].map(token_of), [Some("00000000000000ab"), None]);
    }

    #[test]
    fn a_part_stays_inside_its_table() {
        assert_eq!(check_part_name("a=../b=/part"), Ok(()));
        for name in
            ["", "..", "../part", "/part", "a=1//part", "a/part", "a=1/", "_SUCCESS", ".nmhost-commits/x"]
        {
            assert!(check_part_name(name).is_err(), "{name}");
        }
    }
}
