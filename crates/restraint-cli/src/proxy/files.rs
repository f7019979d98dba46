//! Sharing out the files that the process may open, so that a flood of clients can't take those
//! that the admin socket and the admitted clients need.

/// For the admin socket, the listeners themselves, name lookups and reloads.
const MAX_SET_ASIDE: u64 = 128;
/// Connections past a listener's limit that may be open at once to be told so.
const MAX_REFUSALS: u64 = 256;

/// How many clients one listener may have. Each needs two files: its own, and an upstream's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FileShare {
    /// What it may always have, so that a flood elsewhere leaves an application a way out.
    guaranteed: u64,
    /// It may have more while all listeners together have fewer than this.
    pub(crate) common: u64,
    pub(crate) refusals: u64,
}

impl FileShare {
    /// For a socket whose files have been set aside.
    pub(crate) const SET_ASIDE: Self = Self {
        guaranteed: u64::MAX,
        common: u64::MAX,
        refusals: MAX_REFUSALS,
    };

    /// The share of each of this many listeners.
    pub(crate) fn new(files: u64, listeners: usize) -> Self {
        let listeners = listeners.max(1) as u64;
        let usable = files - MAX_SET_ASIDE.min(files / 4);
        let refusals = (usable / 8 / listeners).clamp(1, MAX_REFUSALS);
        let clients = usable.saturating_sub(refusals * listeners) / 2;
        let guaranteed = (clients / 4 / listeners).max(1);
        Self {
            guaranteed,
            common: clients.saturating_sub(guaranteed * (listeners - 1)),
            refusals,
        }
    }

    pub(crate) fn has_room(self, own_clients: u32, all_clients: u32) -> bool {
        u64::from(own_clients) < self.guaranteed || u64::from(all_clients) < self.common
    }
}

/// How many files the process may have open.
pub(crate) fn limit() -> u64 {
    // Asking for none only reads the limit. A system that has no such limit gives the 0 back.
    match rlimit::increase_nofile_limit(0) {
        Ok(0) | Err(_) => u64::MAX,
        Ok(files) => files,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listeners_that_are_flooded_in_turn_stay_within_the_files_and_each_gets_some() {
        for (files, listeners) in [(256, 1), (1024, 1), (1024, 2), (1024, 20), (65_536, 3)] {
            let share = FileShare::new(files, listeners);
            let mut all = 0;
            for _ in 0..listeners {
                let own = (0..).take_while(|own| share.has_room(*own, all + own));
                let own = own.count() as u32;
                assert!(own > 0);
                all += own;
            }
            let used = u64::from(all) * 2 + share.refusals * listeners as u64;
            assert!(used < files && used >= files * 7 / 10, "{used} of {files}");
        }
    }
}
