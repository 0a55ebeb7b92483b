//! The files that are submitted with an application, and where the submitter has their content.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use nmhost_node_manager::guest::ABI;
use nmhost_protocol::abi::MASTER_EXPORT;
use nmhost_protocol::units::Size;
use nmhost_protocol::{Cause, Exit};
use nmhost_rpc::messages::{
    ApplicationSpec, ArchiveFormat, ContentHash, LocalResource, MAX_FILE_BYTES, ResourceKind, Visibility,
};
use nmhost_runtime::{MAX_MODULE_BYTES, ModuleInfo, inspect};

use crate::deliveries::Deliveries;

/// A guest module that the binary embeds.
#[derive(Clone, Copy)]
pub struct BuiltinModule {
    pub name: &'static str,
    pub bytes: &'static [u8],
    /// The bytes' BLAKE3, which is known from the build, so that no start reads them.
    pub hash: [u8; 32],
}

/// The binary passes these in, so that an SDK change rebuilds no library.
pub struct BuiltinModules {
    pub examples: BuiltinModule,
    pub parquet_examples: BuiltinModule,
    pub shell_master: BuiltinModule,
}

impl BuiltinModules {
    pub fn example(&self, name: &str) -> Result<Module, Exit> {
        // These examples have their own module, since Parquet would more than double what the others send and compile.
        Module::builtin(if matches!(name, "sessions" | "etl") {
            self.parquet_examples
        } else {
            self.examples
        })
    }
}

/// An application's spec and the content of its files, ready to submit.
pub struct Package {
    pub spec: ApplicationSpec,
    /// The content of each of the spec's resources. The module comes first.
    pub(super) sources: Vec<Content>,
    /// A private file with the module, if a local master has written one.
    pub(super) module_copy: Option<PathBuf>,
    pub(super) deliveries: Arc<Deliveries>,
}

pub struct PackagedFile {
    pub resource: LocalResource,
    source: Content,
}

/// Where the submitter has a packaged file's bytes.
#[derive(Clone)]
pub(super) enum Content {
    Memory(Bytes),
    File(PathBuf),
    /// Files end to end, each with its size.
    Pack(Vec<(PathBuf, u64)>),
}

/// A file that has been checked to be a WebAssembly program.
pub struct Module {
    pub packed: PackagedFile,
    info: ModuleInfo,
}

impl Package {
    /// `describe` is given the module and the other resources.
    pub fn new(
        module: PackagedFile,
        files: Vec<PackagedFile>,
        describe: impl FnOnce(LocalResource, Vec<LocalResource>) -> ApplicationSpec,
    ) -> Result<Self> {
        let (resources, mut sources): (_, Vec<_>) =
            files.into_iter().map(|file| (file.resource, file.source)).unzip();
        sources.insert(0, module.source);
        let spec = describe(module.resource, resources);
        spec.check()?;
        Ok(Self { spec, sources, module_copy: None, deliveries: Arc::default() })
    }

    pub(super) fn find(&self, hash: ContentHash) -> Option<(&LocalResource, &Content)> {
        self.spec.all_resources().zip(&self.sources).find(|(resource, _)| resource.hash == hash)
    }
}

impl Module {
    /// A module that the binary embeds, of which a node keeps one copy for all users.
    pub fn builtin(BuiltinModule { name, bytes, hash }: BuiltinModule) -> Result<Self, Exit> {
        Self::new(name, Bytes::from_static(bytes), ContentHash(hash), Visibility::Public)
    }

    pub fn read(path: &Path, visibility: Visibility) -> Result<Self, Exit> {
        let (shown, mut bytes) = (path.display(), Vec::new());
        let build = "`cargo build --release --target wasm32-wasip1` puts a .wasm file in target/wasm32-wasip1/release";
        let read = File::open(path).and_then(|file| {
            bytes.reserve(file.metadata()?.len().min(MAX_MODULE_BYTES) as usize);
            file.take(MAX_MODULE_BYTES + 1).read_to_end(&mut bytes)
        });
        let unreadable = |problem: String| Exit::new(Cause::BadModule, problem);
        read.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Exit::module_not_found(format!("{shown} does not exist; {build}")),
            ErrorKind::IsADirectory => unreadable(format!("{shown} is a folder, not a module; {build}")),
            _ => unreadable(format!("{shown} cannot be read: {error}")),
        })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let hash = blake3::hash(&bytes).into();
        Self::new(&name, bytes.into(), hash, visibility)
    }

    /// As [`Self::read`], but it keeps no copy in memory, and reads the file again to upload it.
    pub fn read_in_place(path: &Path, visibility: Visibility) -> Result<Self, Exit> {
        let mut module = Self::read(path, visibility)?;
        module.packed.source = Content::File(path.into());
        Ok(module)
    }

    /// Whether it was built on the SDK's `SparkContext`, and so brings its own master.
    pub fn is_job(&self) -> bool {
        self.info.exports(MASTER_EXPORT)
    }

    fn new(name: &str, bytes: Bytes, hash: ContentHash, visibility: Visibility) -> Result<Self, Exit> {
        let info = inspect(&bytes, &ABI)
            .map_err(|problem| Exit::new(Cause::BadModule, format!("{name}: {problem}")))?;
        let kind = ResourceKind::Module;
        let resource = LocalResource { name: name.into(), hash, bytes: bytes.len() as u64, kind, visibility };
        Ok(Self { packed: PackagedFile { resource, source: Content::Memory(bytes) }, info })
    }
}

impl PackagedFile {
    pub fn file(path: &Path, name: &str, visibility: Visibility) -> Result<Self> {
        let hash = || {
            let metadata = fs::metadata(path)?;
            ensure!(!metadata.is_dir(), "it is a folder; pack it for --archives, or grant it with --dir");
            ensure!(metadata.is_file(), "it is a pipe or a device; save its data as a file");
            let mut hasher = blake3::Hasher::new();
            hasher.update_reader(File::open(path)?)?;
            Ok((hasher.finalize().into(), hasher.count()))
        };
        let (hash, bytes) = hash().with_context(|| format!("cannot send {}", path.display()))?;
        let resource = LocalResource { name: name.into(), hash, bytes, kind: ResourceKind::File, visibility };
        Ok(Self { resource, source: Content::File(path.into()) })
    }

    pub(crate) fn in_memory(name: &str, content: Bytes) -> Self {
        let (hash, bytes) = (blake3::hash(&content).into(), content.len() as u64);
        let (kind, visibility) = (ResourceKind::File, Visibility::Application);
        Self {
            resource: LocalResource { name: name.into(), hash, bytes, kind, visibility },
            source: Content::Memory(content),
        }
    }

    /// Also gives the offset and the size of each file.
    pub(crate) fn pack(paths: Vec<PathBuf>) -> Result<(Self, Vec<(u64, u64)>)> {
        let (mut hasher, mut parts) = (blake3::Hasher::new(), Vec::new());
        for path in &paths {
            let offset = hasher.count();
            let mut add = || {
                let about = fs::metadata(path)?;
                ensure!(about.is_file(), "it is not a file; list only files, as `find -type f` does");
                let most = Size(MAX_FILE_BYTES);
                ensure!(
                    offset + about.len() <= most.0,
                    "the files would have over {most} together; split the list"
                );
                Ok(hasher.update_reader(File::open(path)?).map(drop)?)
            };
            add().with_context(|| format!("cannot transfer {}", path.display()))?;
            parts.push((offset, hasher.count() - offset));
        }
        let (name, hash, bytes) =
            ("the files of --transfer".into(), hasher.finalize().into(), hasher.count());
        let resource = LocalResource {
            name,
            hash,
            bytes,
            kind: ResourceKind::Pack,
            visibility: Visibility::Application,
        };
        let source = Content::Pack(paths.into_iter().zip(parts.iter().map(|(_, bytes)| *bytes)).collect());
        Ok((Self { resource, source }, parts))
    }

    /// Packages an archive. Its format is detected from its first bytes, since file names often mislead.
    pub fn archive(path: &Path, name: &str, visibility: Visibility) -> Result<Self> {
        let (mut packed, mut start) = (Self::file(path, name, visibility)?, Vec::new());
        File::open(path)?.take(512).read_to_end(&mut start)?;
        packed.resource.kind = ResourceKind::Archive(match start[..] {
            [b'P', b'K', 3 | 5, ..] => ArchiveFormat::Zip,
            [0x1f, 0x8b, ..] => ArchiveFormat::TarGz,
            _ if start.get(257..262) == Some(b"ustar") || path.extension() == Some("tar".as_ref()) => {
                ArchiveFormat::Tar
            }
            _ => bail!(
                "{} is not a zip, tar or tar.gz archive; pack it as one, or use --files",
                path.display()
            ),
        });
        Ok(packed)
    }
}
