//! The part of a request's body that is kept for another attempt, and what it costs.

use bytes::Bytes;

use crate::replay_memory::ReplayMemory;

/// A smaller chunk is copied. Sharing it would cost more than it holds: an entry here, and the
/// whole buffer that it was read into.
const MIN_SHARED_SIZE: usize = 4 << 10;

pub(super) struct Kept {
    /// Each with the offset of its end.
    parts: Vec<(usize, Bytes)>,
    /// The small chunks since the last part, joined.
    tail: Vec<u8>,
    limit: usize,
    memory: ReplayMemory,
    /// What it has taken from `memory`, which includes room that is not filled yet.
    charged: usize,
}

impl Kept {
    pub(super) fn new(limit: usize, memory: ReplayMemory) -> Self {
        Self {
            parts: Vec::new(),
            tail: Vec::new(),
            limit,
            memory,
            charged: 0,
        }
    }

    pub(super) fn len(&self) -> u64 {
        (self.tail_start() + self.tail.len()) as u64
    }

    fn tail_start(&self) -> usize {
        self.parts.last().map_or(0, |(end, _)| *end)
    }

    /// Adds the next chunk. If there is no room for it, all that was kept is let go, for good.
    pub(super) fn push(&mut self, chunk: &Bytes) {
        if !self.try_push(chunk) && self.limit > 0 {
            *self = Self::new(0, self.memory.clone());
        }
    }

    fn try_push(&mut self, chunk: &Bytes) -> bool {
        let length = self.len() as usize;
        if chunk.len() > self.limit - length {
            return false;
        }
        // Most bodies are one chunk, which is never copied.
        if length == 0 || chunk.len() >= MIN_SHARED_SIZE {
            if !self.tail.is_empty() {
                self.parts
                    .push((length, std::mem::take(&mut self.tail).into()));
            }
            self.parts.push((length + chunk.len(), chunk.clone()));
            return self.charge(chunk.len());
        }
        let (needed, capacity) = (self.tail.len() + chunk.len(), self.tail.capacity());
        if needed > capacity {
            let wanted = (needed.max(capacity * 2)).min(self.limit - self.tail_start());
            if !self.charge(wanted - capacity) {
                return false;
            }
            self.tail.reserve_exact(wanted - self.tail.len());
        }
        self.tail.extend_from_slice(chunk);
        true
    }

    fn charge(&mut self, bytes: usize) -> bool {
        let has_room = self.memory.take(bytes);
        if has_room {
            self.charged += bytes;
        }
        has_room
    }

    /// Some of the bytes from `offset` on, if any are kept.
    pub(super) fn read(&self, offset: u64) -> Option<Bytes> {
        if offset >= self.len() {
            return None;
        }
        let offset = offset as usize;
        let index = self.parts.partition_point(|(end, _)| *end <= offset);
        Some(match self.parts.get(index) {
            Some((end, part)) => part.slice(part.len() - (end - offset)..),
            None => Bytes::copy_from_slice(&self.tail[offset - self.tail_start()..]),
        })
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        self.memory.give_back(self.charged);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_in_single_bytes_holds_no_more_than_it_is_charged() {
        let memory = ReplayMemory::new(64 << 10);
        let buffer = Bytes::from(vec![7; 64 << 10]);
        let mut kept = Kept::new(64 << 10, memory.clone());
        for offset in 0..buffer.len() {
            kept.push(&buffer.slice(offset..=offset));
        }
        assert_eq!((kept.len(), kept.parts.len()), (64 << 10, 1));
        assert_eq!(1 + kept.tail.capacity(), memory.used());
        kept.push(&buffer.slice(..1));
        assert_eq!((kept.len(), memory.used()), (0, 0));
    }

    #[test]
    fn chunks_of_any_sizes_read_back_from_any_offset() {
        let body: Bytes = (0..20_000_u32).map(|n| (n % 251) as u8).collect();
        let (mut kept, mut rest) = (Kept::new(20_000, ReplayMemory::new(1 << 20)), body.clone());
        for size in [3, 1, 700, 5000, 4096, 9, 10_000, 190, 1] {
            kept.push(&rest.split_to(size));
        }
        for offset in 0..body.len() {
            let read = kept.read(offset as u64).unwrap();
            assert!(!read.is_empty() && body[offset..].starts_with(&read));
        }
        assert_eq!(kept.read(20_000), None);
    }
}
