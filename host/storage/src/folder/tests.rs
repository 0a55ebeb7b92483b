//! Tests of publishing output in a granted folder.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use cap_std::fs::Dir;
use nmhost_protocol::ApplicationId;
use nmhost_protocol::abi::{HostError, Output, Staged, WriteId};
use nmhost_protocol::commit::{Mode, Parts, Write};
use nmhost_runtime_base::Namespace;

use super::location::SIGNATURE_FILE;
use super::{FolderOutput, Folders, Mounts};

/// A write to `out` that has staged one part.
struct Staging {
    folders: Arc<Folders>,
    output: Output,
    open: FolderOutput,
    parts: Parts,
}

impl Staging {
    async fn new(dir: &Path, attempt: u32, mode: Mode, text: &str) -> Result<Self, HostError> {
        let (mut namespace, attempt) =
            (Namespace::new("/"), ApplicationId { cluster: 1, number: 1 }.attempt(attempt));
        namespace.grant("/data", Dir::open_ambient_dir(dir, cap_std::ambient_authority()).unwrap(), true);
        let folders = Arc::new(Folders::new(Mounts { namespace, grants: Vec::new() }, attempt));
        let output =
            Output { path: "/data/out".into(), token: rand::random(), in_place: mode.id().is_some() };
        let write = Write {
            path: output.path.clone(),
            attempt,
            mode,
            schema: Default::default(),
            inputs: Vec::new(),
        };
        let open = FolderOutput::create(folders.clone(), write, &output, Default::default()).await?;
        let mut file = folders.stage(output.clone())?;
        file.write(text.as_bytes())?;
        Ok(Self { parts: vec![("part".into(), file.finish()?)], folders, output, open })
    }

    async fn publish(self) -> Result<(), HostError> {
        self.open.publish(self.parts.clone(), Default::default(), async { Ok(()) }).await
    }
}

async fn overwrite(dir: &Path, attempt: u32, text: &str) -> Staging {
    Staging::new(dir, attempt, Mode::Overwrite, text).await.unwrap()
}

fn count(dir: &Path) -> usize {
    fs::read_dir(dir).unwrap().count()
}

#[tokio::test]
async fn a_master_that_is_frozen_at_any_step_of_publishing_cannot_go_on_after_its_successor() {
    for has_assembled in [false, true] {
        let dir = tempfile::tempdir().unwrap();
        let stale = overwrite(dir.path(), 1, "first").await;
        let place = &stale.open.place;
        if has_assembled {
            place.assemble(&stale.parts).unwrap();
        }
        overwrite(dir.path(), 2, "second").await.publish().await.unwrap();

        // With no parts, there is no rename that could fail before the last.
        assert!(if has_assembled { place.reveal(true) } else { place.assemble(&[]) }.is_err());
        assert!(stale.folders.stage(stale.output.clone()).is_err());
        drop(stale);
        assert_eq!(fs::read_to_string(dir.path().join("out/part")).unwrap(), "second");
        assert_eq!(count(dir.path()), 1);
    }
}

#[tokio::test]
async fn a_write_that_fails_as_it_publishes_leaves_the_old_output_whole() {
    for mode in [Mode::Overwrite, Mode::Append(WriteId { driver: 1, job: 1, ordinal: 0 })] {
        let dir = tempfile::tempdir().unwrap();
        overwrite(dir.path(), 1, "old").await.publish().await.unwrap();
        let mut failing = Staging::new(dir.path(), 1, mode, "new").await.unwrap();
        failing.parts.push(("other".into(), Staged("missing".into())));
        failing.publish().await.unwrap_err();
        assert_eq!(fs::read_to_string(dir.path().join("out/part")).unwrap(), "old");
        let is_part = |entry: &fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"part");
        assert_eq!(fs::read_dir(dir.path().join("out")).unwrap().flatten().filter(is_part).count(), 1);
        assert_eq!(count(dir.path()), 1);
    }
}

#[tokio::test]
async fn an_overwrite_replaces_a_file_or_a_link_and_leaves_nothing_hidden() {
    for is_link in [false, true] {
        let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let out = dir.path().join("out");
        fs::write(other.path().join("kept"), "").unwrap();
        if is_link { std::os::unix::fs::symlink(other.path(), &out) } else { fs::write(&out, "old") }
            .unwrap();
        overwrite(dir.path(), 1, "new").await.publish().await.unwrap();
        assert_eq!(fs::read_to_string(out.join("part")).unwrap(), "new");
        assert_eq!([&dir, &other].map(|dir| count(dir.path())), [1, 1]);
    }
}

#[tokio::test]
async fn without_extended_attributes_a_later_attempt_knows_its_applications_output_by_a_file() {
    for (signer, is_own) in [("appattempt_1_0001_000001", true), ("appattempt_1_0002_000001", false)] {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("out")).unwrap();
        fs::write(dir.path().join("out/_SUCCESS"), "").unwrap();
        fs::write(dir.path().join("out").join(SIGNATURE_FILE), signer).unwrap();
        assert_eq!(Staging::new(dir.path(), 2, Mode::Redo, "").await.is_ok(), is_own);
    }
}

#[tokio::test]
async fn a_forged_journal_deletes_nothing_outside_its_table() {
    for path in ["../kept", "/data/kept", "link/kept"] {
        let dir = tempfile::tempdir().unwrap();
        let (log, attempt) = (dir.path().join("out/.nmhost-commits"), "appattempt_1_0001_000001");
        fs::create_dir_all(&log).unwrap();
        fs::write(dir.path().join("kept"), "").unwrap();
        std::os::unix::fs::symlink("..", dir.path().join("out/link")).unwrap();
        let content =
            format!(r#"{{"attempt": "{attempt}", "token": 1, "parts": [["{path}", "x"]], "record": "y"}}"#);
        fs::write(
            log.join(format!("{attempt}-1.journal")),
            format!(r#"{{"version": 1, "content": {content}}}"#),
        )
        .unwrap();
        Staging::new(dir.path(), 2, Mode::OverwriteTable, "").await.unwrap();
        assert!(count(&log) == 0 && dir.path().join("kept").exists());
    }
}

#[tokio::test]
async fn a_failed_append_leaves_no_table_and_does_not_lock_one_with_a_linked_partition() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let append = Mode::Append(WriteId { driver: 1, job: 1, ordinal: 0 });
    drop(Staging::new(dir.path(), 1, append, "").await.unwrap());
    assert_eq!(count(dir.path()), 0);

    let mut linked = Staging::new(dir.path(), 1, append, "").await.unwrap();
    std::os::unix::fs::symlink(other.path(), dir.path().join("out/day=1")).unwrap();
    linked.parts[0].0 = "day=1/part".into();
    assert!(linked.publish().await.unwrap_err().message.contains("leads out of the table"));
    assert_eq!([count(other.path()), count(&dir.path().join("out/.nmhost-commits"))], [0, 0]);
}
