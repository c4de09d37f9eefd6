//! The folder `acme` in the state dir. Each file is JSON with a `version`, for its owner alone, and is replaced
//! in one step.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use phasegate_config_reader::{Outlasts, replace};
use phasegate_engine::config::Source;
use phasegate_telemetry::log;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use siphasher::sip::SipHasher13;

use crate::{certificate::Certificate, pace::Pace, proof::Proof};

#[derive(Clone)]
pub(crate) struct Store {
    dir: PathBuf,
    /// By the authority's directory.
    paces: Arc<Mutex<BTreeMap<String, Arc<Pace>>>>,
}

/// `names/NAME.json`
#[derive(Clone, Default)]
pub(crate) struct NameRecord {
    pub(crate) certificate: Option<Arc<Certificate>>,
    /// Attempts that have failed since it was issued, and when the last did. A crash loop must not undo the waits.
    pub(crate) failures: u32,
    pub(crate) failed_at: u64,
}

#[derive(Deserialize, Serialize)]
struct NameFile<C> {
    certificate: Option<C>,
    failures: u32,
    failed_at: u64,
}

/// `orders/NAME.json`: an order that has been placed and has not ended.
#[derive(Deserialize, Serialize)]
pub(crate) struct OpenOrder {
    /// The URL of the account that placed it.
    pub(crate) account: String,
    pub(crate) url: String,
    /// The key that the certificate will be for, as PEM.
    pub(crate) key: String,
    /// `None` if the authority still holds the name as validated.
    pub(crate) proof: Option<Proof>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("cannot use {0}: {1}")]
    Io(PathBuf, io::Error),
    #[error("{0} is corrupt: {1}")]
    Corrupt(PathBuf, String),
}

#[derive(Deserialize, Serialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

impl NameRecord {
    pub(crate) fn decode(bytes: &[u8], name: &str) -> Result<Self, String> {
        Self::checked(decode(bytes)?, name)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        encode(&self.file())
    }

    /// Whether it has a newer certificate than `other`, or a later failure.
    pub(crate) fn has_news_for(&self, other: &Self) -> bool {
        self.obtained_at() > other.obtained_at() || self.failed_at > other.failed_at.max(other.obtained_at())
    }

    /// The newer certificate of the two, with the failures since. A machine that has only failed takes no certificate away.
    pub(crate) fn merged(self, other: Self) -> Self {
        let (newer, older) =
            if other.obtained_at() > self.obtained_at() { (other, self) } else { (self, other) };
        if older.has_news_for(&newer) { Self { certificate: newer.certificate, ..older } } else { newer }
    }

    fn obtained_at(&self) -> u64 {
        self.certificate.as_ref().map_or(0, |it| it.issued.obtained_at)
    }

    fn checked(
        NameFile { certificate, failures, failed_at }: NameFile<Certificate>,
        name: &str,
    ) -> Result<Self, String> {
        if certificate.as_ref().is_some_and(|certificate| !certificate.is_for(name)) {
            return Err("its certificate is for another name".into());
        }
        Ok(Self { certificate: certificate.map(Arc::new), failures, failed_at })
    }

    fn file(&self) -> NameFile<&Certificate> {
        NameFile {
            certificate: self.certificate.as_deref(),
            failures: self.failures,
            failed_at: self.failed_at,
        }
    }
}

impl Store {
    pub(crate) fn under(state_dir: &Path) -> Self {
        Self { dir: state_dir.join("acme"), paces: Arc::default() }
    }

    /// The right to order and to write, until the file is closed. `None` if another process has it.
    pub(crate) fn lock(&self) -> Result<Option<File>, StoreError> {
        let path = self.dir.join("lock");
        let locked = create(&path).and_then(|file| match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        });
        locked.map_err(|error| StoreError::Io(path, error))
    }

    pub(crate) fn read_name(&self, name: &str) -> Result<Option<NameRecord>, StoreError> {
        let path = self.path("names", name);
        read(&path)?
            .map(|file| NameRecord::checked(file, name).map_err(|why| StoreError::Corrupt(path, why)))
            .transpose()
    }

    pub(crate) fn write_name(&self, name: &str, record: &NameRecord) -> Result<(), StoreError> {
        write(&self.path("names", name), &record.file())
    }

    pub(crate) fn read_order(&self, name: &str) -> Result<Option<OpenOrder>, StoreError> {
        read(&self.path("orders", name))
    }

    pub(crate) fn write_order(&self, name: &str, order: &OpenOrder) -> Result<(), StoreError> {
        write(&self.path("orders", name), order)
    }

    pub(crate) fn remove_order(&self, name: &str) {
        _ = fs::remove_file(self.path("orders", name));
    }

    /// Those that can be read, by name.
    pub(crate) fn open_orders(&self) -> impl Iterator<Item = (String, OpenOrder)> {
        fs::read_dir(self.dir.join("orders")).into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().to_str()?.strip_suffix(".json")?.to_owned();
            Some((name, read(&entry.path()).ok()??))
        })
    }

    pub(crate) fn read_account<T: DeserializeOwned>(&self, directory: &str) -> Result<Option<T>, StoreError> {
        read(&self.account_path(directory))
    }

    pub(crate) fn write_account(&self, directory: &str, account: &impl Serialize) -> Result<(), StoreError> {
        write(&self.account_path(directory), account)
    }

    pub(crate) fn account_path(&self, directory: &str) -> PathBuf {
        self.path_for_authority("accounts", directory)
    }

    /// The pace for this authority. It is read once, and after that only written.
    pub(crate) fn pace(&self, directory: &str) -> Arc<Pace> {
        let stored = || read(&self.path_for_authority("pace", directory)).ok().flatten().unwrap_or_default();
        let mut paces = self.paces.lock().unwrap_or_else(PoisonError::into_inner);
        paces.entry(directory.into()).or_insert_with(|| Arc::new(stored())).clone()
    }

    pub(crate) fn write_paces(&self) -> Result<(), StoreError> {
        let paces = self.paces.lock().unwrap_or_else(PoisonError::into_inner);
        paces
            .iter()
            .try_for_each(|(directory, pace)| write(&self.path_for_authority("pace", directory), &**pace))
    }

    /// One for each authority, so that a trial with another does not cost the account.
    fn path_for_authority(&self, kind: &str, directory: &str) -> PathBuf {
        self.path(kind, &format!("{:016x}", SipHasher13::new().hash(directory.as_bytes())))
    }

    fn path(&self, kind: &str, name: &str) -> PathBuf {
        self.dir.join(kind).join(format!("{name}.json"))
    }
}

/// Reports a corrupt file and moves it out of the way, after which it reads as absent. Needs the lock.
pub(crate) fn or_set_aside<T>(read: Result<Option<T>, StoreError>) -> Result<Option<T>, StoreError> {
    let Err(error @ StoreError::Corrupt(path, _)) = &read else { return read };
    let aside = path.with_extension("bad");
    fs::rename(path, &aside).map_err(|error| StoreError::Io(path.clone(), error))?;
    log::error(format_args!("ACME: {error}; it is kept as {} and replaced", aside.display()));
    Ok(None)
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, StoreError> {
    let bytes = match phasegate_config_reader::read(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        read => read.map_err(|error| StoreError::Io(path.into(), error))?,
    };
    decode(&bytes).map(Some).map_err(|why| StoreError::Corrupt(path.into(), why))
}

/// Reads a file's bytes. The fleet's values in etcd have the same form.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let source = Source::decode("", bytes).map_err(|_| "it is not text")?;
    let file: Versioned<serde_json::Value> =
        serde_json::from_str(source.text()).map_err(|error| error.to_string())?;
    if file.version != VERSION {
        return Err(format!("it has version {}, and this build reads {VERSION}", file.version));
    }
    serde_json::from_value(file.content).map_err(|error| error.to_string())
}

pub(crate) fn encode(content: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec_pretty(&Versioned { version: VERSION, content }).expect("it has only strings as keys")
}

/// Returns once the content would survive a power cut.
fn write(path: &Path, content: &impl Serialize) -> Result<(), StoreError> {
    let written = replace(path, 0o600, Outlasts::PowerCut, |file| file.write_all(&encode(content)));
    written.map_err(|error| StoreError::Io(path.into(), error))
}

fn create(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.with_file_name(""))?;
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

const VERSION: u32 = 1;
