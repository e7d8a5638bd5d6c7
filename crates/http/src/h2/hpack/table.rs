//! HPACK's static and dynamic tables (RFC 7541 section 2.3).

use super::Corrupt;

/// The size that a dynamic table may have unless settings say otherwise. Ours never do.
pub const MAX_SIZE: usize = 4096;
/// What an entry counts for beside its name and value (section 4.1).
pub const ENTRY_OVERHEAD: usize = 32;

/// Appendix A. The first entry has the index 1.
pub static STATIC: [(&str, &str); 61] = [
    (":authority", ""),
    (":method", "GET"),
    (":method", "POST"),
    (":path", "/"),
    (":path", "/index.html"),
    (":scheme", "http"),
    (":scheme", "https"),
    (":status", "200"),
    (":status", "204"),
    (":status", "206"),
    (":status", "304"),
    (":status", "400"),
    (":status", "404"),
    (":status", "500"),
    ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"),
    ("accept-language", ""),
    ("accept-ranges", ""),
    ("accept", ""),
    ("access-control-allow-origin", ""),
    ("age", ""),
    ("allow", ""),
    ("authorization", ""),
    ("cache-control", ""),
    ("content-disposition", ""),
    ("content-encoding", ""),
    ("content-language", ""),
    ("content-length", ""),
    ("content-location", ""),
    ("content-range", ""),
    ("content-type", ""),
    ("cookie", ""),
    ("date", ""),
    ("etag", ""),
    ("expect", ""),
    ("expires", ""),
    ("from", ""),
    ("host", ""),
    ("if-match", ""),
    ("if-modified-since", ""),
    ("if-none-match", ""),
    ("if-range", ""),
    ("if-unmodified-since", ""),
    ("last-modified", ""),
    ("link", ""),
    ("location", ""),
    ("max-forwards", ""),
    ("proxy-authenticate", ""),
    ("proxy-authorization", ""),
    ("range", ""),
    ("referer", ""),
    ("refresh", ""),
    ("retry-after", ""),
    ("server", ""),
    ("set-cookie", ""),
    ("strict-transport-security", ""),
    ("transfer-encoding", ""),
    ("user-agent", ""),
    ("vary", ""),
    ("via", ""),
    ("www-authenticate", ""),
];

/// The fields that the peer has asked us to remember. It takes no more memory than they fill,
/// because an idle connection keeps it.
pub struct Table {
    /// The names and values, oldest first.
    bytes: Vec<u8>,
    /// For each entry, oldest first: where its name starts, its value starts, and it ends.
    entries: Vec<[u16; 3]>,
    size_limit: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            entries: Vec::new(),
            size_limit: MAX_SIZE,
        }
    }
}

impl Table {
    /// The name and value at an index of either table.
    #[inline]
    pub fn get(&self, index: usize) -> Result<(&[u8], &[u8]), Corrupt> {
        if let Some((name, value)) = STATIC.get(index.checked_sub(1).ok_or(Corrupt)?) {
            return Ok((name.as_bytes(), value.as_bytes()));
        }
        let at = self.entries.len().checked_sub(index - STATIC.len());
        let [name, value, end] = self.entries[at.ok_or(Corrupt)?].map(usize::from);
        Ok((&self.bytes[name..value], &self.bytes[value..end]))
    }

    /// `field` is the name and then the value.
    pub fn insert(&mut self, field: &[u8], name_len: usize) {
        let room = self.size_limit.checked_sub(field.len() + ENTRY_OVERHEAD);
        self.evict_to(room.unwrap_or(0));
        if room.is_some() {
            let start = self.bytes.len();
            self.bytes.reserve_exact(field.len());
            self.bytes.extend_from_slice(field);
            let ends = [start, start + name_len, self.bytes.len()];
            self.entries.push(ends.map(|at| at as u16));
        }
    }

    pub fn set_size_limit(&mut self, size: usize) -> Result<(), Corrupt> {
        if size > MAX_SIZE {
            return Err(Corrupt);
        }
        self.size_limit = size;
        self.evict_to(size);
        Ok(())
    }

    fn evict_to(&mut self, size: usize) {
        let (mut count, mut len) = (0, 0);
        while self.bytes.len() - len + (self.entries.len() - count) * ENTRY_OVERHEAD > size {
            len = self.entries[count][2].into();
            count += 1;
        }
        if count > 0 {
            self.bytes.drain(..len);
            self.entries.drain(..count);
            for at in self.entries.as_flattened_mut() {
                *at -= len as u16;
            }
        }
    }
}
