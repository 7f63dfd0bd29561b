//! Finding the OS threads that one OS thread has started.
//!
//! Linux keeps no record of a thread's parent, but a new thread inherits its parent's name. So the
//! parent takes a unique name, and its children are the other threads with that name. A child that
//! is given a name of its own is not found, and on other systems none is.

#[cfg(target_os = "linux")]
pub(crate) use linux::ChildThreads;

#[cfg(not(target_os = "linux"))]
pub(crate) enum ChildThreads {}

#[cfg(not(target_os = "linux"))]
impl ChildThreads {
    pub(crate) fn track() -> Option<Self> {
        None
    }

    pub(crate) fn any_is_busy(&mut self) -> bool {
        match *self {}
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::{self, File};
    use std::os::unix::fs::FileExt;

    pub(crate) struct ChildThreads {
        parent: u32,
        name: String,
        /// Its last field is the newest process or thread id, which shows when to look again.
        loadavg: File,
        newest_seen: u32,
        children: Vec<u32>,
    }

    impl ChildThreads {
        /// Renames the calling thread, to track those that it starts from now on.
        ///
        /// Gives `None` where idle threads cannot be told from busy ones, as under an emulator.
        pub(crate) fn track() -> Option<Self> {
            let own_call = fs::read_to_string("/proc/thread-self/syscall").ok()?;
            own_call.strip_prefix(&format!("{} ", libc::SYS_read))?;
            let parent =
                fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.parse().ok()?;
            let loadavg = File::open("/proc/loadavg").ok()?;
            let name = format!("loomlet-s{parent:x}");
            fs::write("/proc/thread-self/comm", &name).ok()?;
            Some(Self {
                parent,
                name,
                newest_seen: newest_id(&loadavg)?,
                loadavg,
                children: Vec::new(),
            })
        }

        /// Whether any child could act without being woken by another thread first.
        pub(crate) fn any_is_busy(&mut self) -> bool {
            let newest = newest_id(&self.loadavg).unwrap_or(self.newest_seen);
            let seen = std::mem::replace(&mut self.newest_seen, newest);
            if newest != seen {
                // Ids wrap around.
                let is_new = |&id: &u32| id != self.parent && (id > seen || newest < seen);
                let threads = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
                let ids = threads.filter_map(|thread| thread.file_name().to_str()?.parse().ok());
                self.children.extend(ids.filter(is_new));
            }
            self.children
                .retain(|&id| read(id, "comm").is_some_and(|it| it.trim_end() == self.name));
            // Twice, because one child may wake another and go to sleep while the list is read.
            self.children.iter().chain(&self.children).any(|&id| !waits_for_another_thread(id))
        }
    }

    fn newest_id(loadavg: &File) -> Option<u32> {
        let mut text = [0; 128];
        let length = loadavg.read_at(&mut text, 0).ok()?;
        let last_field = text[..length].rsplit(|&byte| byte == b' ').next()?;
        str::from_utf8(last_field.trim_ascii_end()).ok()?.parse().ok()
    }

    /// Whether the thread is in a `futex` call with no timeout, as idle workers of a pool are.
    fn waits_for_another_thread(id: u32) -> bool {
        let call = read(id, "syscall").unwrap_or_default();
        let mut words = call.split(' ');
        let is_futex = words.next().and_then(|number| number.parse().ok()) == Some(libc::SYS_futex);
        is_futex && words.nth(3) == Some("0x0")
    }

    fn read(id: u32, file: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/self/task/{id}/{file}")).ok()
    }
}
