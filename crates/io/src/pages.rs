//! A file in memory whose pages are mapped one at a time, to measure what a mapping costs.

use std::fs::File;
use std::io::{self, Write};
use std::ptr;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use rustix::param::page_size;

pub struct Pages {
    file: File,
    count: usize,
    mapped: Vec<*mut libc::c_void>,
}

impl Pages {
    pub fn new(count: usize) -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(memfd_create("pages", flags)?);
        let page = vec![1; page_size()];
        (0..count).try_for_each(|_| file.write_all(&page))?;
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        Ok(Self {
            file,
            count,
            mapped: Vec::with_capacity(count),
        })
    }

    /// Each lands below the one before it, so the kernel cannot merge their mappings.
    ///
    /// # Panics
    /// If all are mapped.
    pub fn map_next(&mut self) -> io::Result<()> {
        assert!(self.mapped.len() < self.count);
        let (size, flags) = (page_size(), MapFlags::PRIVATE);
        let (anywhere, offset) = (ptr::null_mut(), (self.mapped.len() * size) as u64);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
        let page = unsafe { mmap(anywhere, size, ProtFlags::READ, flags, &self.file, offset) }?;
        self.mapped.push(page);
        Ok(())
    }

    /// Reads a byte of the page that was mapped last.
    pub fn touch_last(&self) -> Option<u8> {
        let page = self.mapped.last()?.cast::<u8>();
        // SAFETY: the page is mapped and readable, and the seal keeps it within the file.
        Some(unsafe { page.read_volatile() })
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        for &page in &self.mapped {
            // SAFETY: the mapping is ours, and no reference into it was handed out.
            let _ = unsafe { munmap(page, page_size()) };
        }
    }
}
