//! What a module can ask of the host while it compiles a zone: files, upstreams and shared values.

use alloc::{string::String, sync::Arc};
use core::{any::TypeId, ops::Range};

use super::{ConfigError, DataFile, RuleMarks, Spanned};
use crate::{
    Bytes,
    host::{PublishedField, Read},
    stage::StageId,
};
use crate::{
    Text,
    host::{Compiler, Erased, RulePlaces},
};

/// What the host offers a module while it compiles one zone's config.
pub struct Setup<'a> {
    host: &'a mut dyn Compiler,
    upstreams_named: usize,
    regex_bytes: usize,
}

impl<'a> Setup<'a> {
    #[doc(hidden)]
    pub fn new(compiler: &'a mut dyn Compiler) -> Self {
        Self { host: compiler, upstreams_named: 0, regex_bytes: 0 }
    }

    /// The zone's name.
    pub fn zone(&self) -> &str {
        self.host.zone()
    }

    /// Whether the zone has `protocol = "tcp"`. Its `Protect` phases then run once for each connection, and of
    /// an answer only the status is kept, for the log. Refuse any setting that needs more.
    pub fn is_tcp(&self) -> bool {
        self.host.is_tcp()
    }

    /// Checks that the config has an upstream called `name`, and that this zone may use it.
    pub fn upstream(&mut self, name: &Spanned<String>) -> Result<UpstreamName, ConfigError> {
        if let Some(own) = self.host.own_upstream(name) {
            self.upstreams_named += 1;
            return Ok(UpstreamName(own));
        }
        let upstreams = self.host.upstreams();
        let Ok(upstream) = upstreams.binary_search_by(|it| (**it).cmp(name)).map(|at| upstreams[at].clone())
        else {
            // No newer build would know it either, so it is a plain mistake.
            return Err(name.error(ConfigError::unknown(
                "upstream",
                name,
                upstreams.iter().map(|name| &**name),
            )));
        };
        self.upstreams_named += 1;
        self.host.use_upstream(&upstream).map_err(|why| name.error(why))?;
        Ok(UpstreamName(upstream))
    }

    /// Like [`Self::upstream`], for one that must be a folder of static files.
    pub fn folder(&mut self, name: &Spanned<String>) -> Result<UpstreamName, ConfigError> {
        let upstream = self.upstream(name)?;
        if !self.host.is_folder(&upstream.0) {
            return Err(name.error(format_args!(
                r#"this needs an upstream that has a "folder" and no servers, and {:?} is none; a PHP site tries its files by itself, and then its front_controller"#,
                **name
            )));
        }
        Ok(upstream)
    }

    /// Says that the module decides by this request header, and returns whether a login of the zone names the user
    /// in it. If so, the module's `protect` phases run after the logins. Rules and selectors call this themselves.
    pub fn reads_header(&mut self, name: impl AsRef<[u8]>) -> bool {
        self.host.reads_header(name.as_ref())
    }

    /// Has the host read a text file of up to 64 MiB. A reload compiles the zone again if the file has changed.
    ///
    /// The host decides which files a zone may read, so that no tenant reads another's. In the main file, `env:NAME` stands for a
    /// variable of the environment, and `credential:NAME` for one of systemd's credentials.
    pub fn read(&mut self, path: &Spanned<String>) -> Result<DataFile, ConfigError> {
        let (name, text) = self.host.read(path).map_err(|error| path.error(error))?;
        Ok(DataFile { name, text, named_at: Spanned::new((), path.span()) })
    }

    /// Like [`Self::read`], for a file that is not text. The zones of one load that name a file share its bytes.
    pub fn read_bytes(&mut self, path: &Spanned<String>) -> Result<Bytes, ConfigError> {
        self.host.read_bytes(path).map_err(|error| path.error(error))
    }

    /// The fields that the binary's modules publish, sorted by name.
    #[doc(hidden)]
    pub fn fields(&self) -> &[Arc<PublishedField>] {
        self.host.fields()
    }

    /// Tells the host what `source` reads in `stage`. It orders the phases by that.
    #[doc(hidden)]
    pub fn note_read(&mut self, stage: StageId, read: Read<'_>, source: &Spanned<String>) {
        self.host.note_read(stage, read, source.span());
    }

    /// Whether a rule that has this among its reads must wait for the logins.
    #[doc(hidden)]
    pub fn waits_for_logins(&mut self, read: Read<'_>) -> bool {
        match read {
            Read::Parts(_) => false,
            Read::Header(name) => self.reads_header(name),
            Read::Field(field) => field.stage == StageId::Protect,
        }
    }

    /// The zone's named lists, for `phasegate-rules`.
    #[doc(hidden)]
    pub fn lists(&self) -> Option<&Erased> {
        self.host.lists()
    }

    /// Adds to the memory that this module's regexes take, and gives the sum. A few bytes of config can compile to
    /// a mebibyte, so no limit on files bounds it.
    #[doc(hidden)]
    pub fn count_regex_bytes(&mut self, bytes: usize) -> Result<usize, ConfigError> {
        self.regex_bytes += bytes;
        if self.regex_bytes > 256 << 20 {
            return Err(ConfigError::new(
                "a module's regexes may compile to 256 MiB together; use fewer or smaller ones",
            ));
        }
        Ok(self.regex_bytes)
    }

    /// Marks for a list of rules that stand at these [spans](Spanned::span) of the zone's config.
    pub fn marks(&mut self, rules: impl IntoIterator<Item = Range<usize>>) -> RuleMarks {
        RuleMarks::new(self.host.track(RulePlaces::Config(&mut rules.into_iter())))
    }

    /// Marks for the lines of `file`.
    pub fn file_marks(&mut self, file: &DataFile) -> RuleMarks {
        RuleMarks::new(self.host.track(RulePlaces::File(&file.name)))
    }

    /// Builds a `T` once for all zones that ask with the same `key`, also across reloads. A thousand zones
    /// with the same regex then hold one automaton. The key must determine the value.
    ///
    /// A value whose `build` names an [upstream](Self::upstream) is not shared, since each zone needs its own leave.
    pub fn shared<T: Send + Sync + 'static, E>(
        &mut self,
        key: impl AsRef<[u8]>,
        build: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let kind = TypeId::of::<T>();
        let key = key.as_ref();
        if let Some(Ok(found)) = self.host.find_shared(kind, key).map(Arc::downcast) {
            return Ok(found);
        }
        let named_before = self.upstreams_named;
        let value = Arc::new(build(self)?);
        if self.upstreams_named == named_before {
            self.host.keep_shared(kind, key, &(value.clone() as Arc<Erased>));
        }
        Ok(value)
    }
}

/// The name of an upstream that exists, from [`Setup::upstream`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UpstreamName(Text);

impl From<UpstreamName> for Text {
    fn from(name: UpstreamName) -> Self {
        name.0
    }
}
