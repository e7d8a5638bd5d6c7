//! A file together with its coded forms: precompressed files, and those that we make.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;
use std::sync::Arc;

use highwater_http::RequestHead;
use highwater_http::coding::{Accepted, Coding};
use highwater_io::SentFile;

use super::digest::{MAX_VERIFIED_BYTES, checksum};
use super::disk::{self, Miss, RootDir, Stamp, Wait};
use super::entity::{Content, Entity, Metadata};
use super::watch::Clearance;
use super::{SharedFiles, cache, compress};
use crate::config::protection::Location;
use crate::message::OpenFile;
use crate::message::media_type::MediaType;

/// A file up to this size is kept in memory and sent by copying. A larger one is kept open, and
/// sent from the page cache.
const MAX_IN_MEMORY_BYTES: u64 = 32 * 1024;
/// What a resource costs beside its content: structures, fields and the cache's own entry.
const OVERHEAD_BYTES: u64 = 1536;

/// The versions on disk from which a resource was made.
#[derive(Clone, Copy)]
pub struct Stamps {
    pub file: Stamp,
    /// `None` until a request accepts a coding, since looking for them takes three more opens.
    precompressed: Option<[Option<Stamp>; Coding::ALL.len()]>,
}

impl Stamps {
    pub fn are_current(&self, root: &RootDir<'_>, path: &[u8], wait: Wait) -> Result<bool, Miss> {
        let stamp_at = |path: &[u8]| optional(root.stamp(path, wait));
        if stamp_at(path)? != Some(self.file) {
            return Ok(false);
        }
        for (coding, known) in Coding::ALL
            .into_iter()
            .zip(self.precompressed.into_iter().flatten())
        {
            if with_precompressed_path(path, coding, stamp_at)? != known {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// A resource as it was read from the disk. Unlike [`Resource`], it can cross threads.
pub struct Loaded {
    stamps: Stamps,
    location: Location,
    /// A precompressed file that is ignored, because it holds other content.
    pub mismatch: Option<Coding>,
    metadata: Metadata,
    plain: Entity,
    precompressed: [Option<Entity>; Coding::ALL.len()],
    compressible: bool,
}

impl Loaded {
    pub fn read(
        root: &RootDir<'_>,
        path: &[u8],
        wants_coding: bool,
        wait: Wait,
        shared: &SharedFiles,
    ) -> Result<Self, Miss> {
        let load = |path: &[u8]| -> Result<(Content, Stamp, Location), Miss> {
            let (file, stamp, location) = root.open_file(path, wait)?;
            let content = if stamp.version.len <= MAX_IN_MEMORY_BYTES && shared.keeps_bytes {
                Content::Memory(disk::read(&file, 0..stamp.version.len, wait)?.into())
            } else {
                let tail = disk::read(&file, stamp.version.tail(), wait)?;
                let pool = Arc::clone(&shared.disk);
                Content::File(Arc::new(OpenFile::new(file, stamp.version, tail, pool)))
            };
            Ok((content, stamp, location))
        };
        let (content, stamp, location) = load(path)?;
        let media_type = MediaType::of(path);
        let can_verify = stamp.version.len <= MAX_VERIFIED_BYTES && media_type.coding().is_none();
        let mut precompressed_stamps = [None; Coding::ALL.len()];
        let (mut found, mut mismatch) = ([const { None }; Coding::ALL.len()], None);
        for coding in Coding::ALL.into_iter().filter(|_| wants_coding) {
            let beside = with_precompressed_path(path, coding, |path| optional(load(path)))?;
            let Some((coded, coded_stamp, _)) = beside else {
                continue;
            };
            precompressed_stamps[coding as usize] = Some(coded_stamp);
            if !can_verify {
                continue;
            }
            // Times prove nothing: `cp -p` and `rsync -a` put an older file beside a newer `.gz`.
            if (shared.digests).agree((&content, &stamp), (&coded, &coded_stamp), coding, wait)? {
                let tag = shared.digests.tag(&coded, &coded_stamp, wait)?;
                found[coding as usize] = Some((coding, coded, tag));
            } else {
                mismatch = Some(coding);
            }
        }
        let tag = shared.digests.tag(&content, &stamp, wait)?;
        let is_any_precompressed = found.iter().any(Option::is_some);
        let varies = is_any_precompressed || !wants_coding || media_type.is_compressible();
        let metadata = Metadata {
            media_type,
            version: stamp.version,
            varies,
        };
        Ok(Self {
            stamps: Stamps {
                file: stamp,
                precompressed: wants_coding.then_some(precompressed_stamps),
            },
            location,
            mismatch,
            metadata,
            plain: Entity::new(content, tag, None, metadata),
            precompressed: found.map(|found| {
                found.map(|(coding, coded, tag)| Entity::new(coded, tag, Some(coding), metadata))
            }),
            compressible: media_type.is_compressible()
                && compress::is_worthwhile(stamp.version.len, shared),
        })
    }
}

pub struct Resource {
    pub key: Rc<[u8]>,
    pub stamps: Stamps,
    pub location: Location,
    /// The index and route under which it was last found not to be withheld.
    pub clearance: Cell<Clearance>,
    pub plain: Entity,
    /// By coding: unset until it is known, and `None` if there is no such form.
    coded: [OnceCell<Option<Entity>>; Coding::ALL.len()],
    is_precompressed: [bool; Coding::ALL.len()],
    pub compressions: compress::Compressions,
    metadata: Metadata,
}

impl Resource {
    pub fn new(key: cache::Key<'_>, loaded: Loaded) -> Rc<Self> {
        let is_precompressed = loaded.precompressed.each_ref().map(Option::is_some);
        let mut coded = loaded.precompressed.map(OnceCell::from);
        for coding in compress::CODINGS {
            if loaded.compressible && !is_precompressed[coding as usize] {
                coded[coding as usize] = OnceCell::new();
            }
        }
        let Loaded {
            stamps,
            location,
            plain,
            metadata,
            ..
        } = loaded;
        Rc::new(Self {
            key: key.0.into(),
            stamps,
            location,
            clearance: Cell::default(),
            plain,
            coded,
            is_precompressed,
            compressions: compress::Compressions::default(),
            metadata,
        })
    }

    /// Whether it can answer `request` without another look at the disk.
    #[inline]
    pub fn suffices_for(&self, request: &RequestHead<'_>) -> bool {
        (self.stamps.precompressed.is_some() || !accepts_coding(request))
            && (matches!(self.plain.content, Content::Memory(_)) || self.is_intact_for(request))
    }

    /// An open file that has been rewritten would be sent with its old length and ETag.
    fn is_intact_for(&self, request: &RequestHead<'_>) -> bool {
        let coding = self.choose(&Accepted::of(&request.fields));
        let coded = coding.and_then(|coding| {
            Some((
                self.coded(coding)?,
                self.stamps.precompressed?[coding as usize],
            ))
        });
        let (entity, stamp) = coded.unwrap_or((&self.plain, Some(self.stamps.file)));
        match (&entity.content, stamp) {
            (Content::File(open), Some(stamp)) => stamp.describes(open.file()),
            _ => true,
        }
    }

    /// The coding that the client likes best of the precompressed files, or else of those that can
    /// be made.
    #[inline]
    pub fn choose(&self, accepted: &Accepted) -> Option<Coding> {
        if !self.metadata.varies || !accepted.any() {
            return None;
        }
        let can_be_made = |coding: Coding| {
            self.coded[coding as usize]
                .get()
                .is_none_or(Option::is_some)
        };
        accepted
            .choose(|coding| self.is_precompressed[coding as usize])
            .or_else(|| accepted.choose(can_be_made))
    }

    pub fn coded(&self, coding: Coding) -> Option<&Entity> {
        self.coded[coding as usize].get()?.as_ref()
    }

    pub fn is_settled(&self, coding: Coding) -> bool {
        self.coded[coding as usize].get().is_some()
    }

    /// Records the outcome of a compression: `None` if it gained nothing.
    pub fn settle(&self, coding: Coding, compressed: Option<Vec<u8>>) {
        self.coded[coding as usize].get_or_init(|| {
            let bytes = compressed?.into_boxed_slice();
            let (tag, content) = (checksum(&bytes), Content::Memory(bytes.into()));
            Some(Entity::new(content, tag, Some(coding), self.metadata))
        });
    }

    pub fn size(&self) -> cache::Usage {
        let mut size = cache::Usage {
            bytes: OVERHEAD_BYTES + self.key.len() as u64,
            descriptors: 0,
        };
        for entity in self
            .coded
            .iter()
            .filter_map(|coded| coded.get()?.as_ref())
            .chain([&self.plain])
        {
            match entity.content {
                Content::Memory(_) => size.bytes += entity.len,
                Content::File(_) => size.descriptors += 1,
            }
        }
        size
    }
}

#[inline]
pub fn accepts_coding(request: &RequestHead<'_>) -> bool {
    Accepted::of(&request.fields).any()
}

/// Turns a file that is missing or unreadable into `None`. A transient failure stays an error.
fn optional<T>(result: Result<T, Miss>) -> Result<Option<T>, Miss> {
    match result {
        Err(miss @ (Miss::WouldBlock | Miss::Exhausted)) => Err(miss),
        other => Ok(other.ok()),
    }
}

fn with_precompressed_path<T>(path: &[u8], coding: Coding, action: impl FnOnce(&[u8]) -> T) -> T {
    disk::with_joined(&[path, coding.extension().as_bytes()], action)
}
