//! A model's reply: a stream of events, JSON with usage, or an error. The first byte is the size of
//! the parts in which it arrives, which must make no difference.
#![no_main]

use restraint_core::llm::{Fault, Meter, Phase, Stream, Usage};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((size, reply)) = input.split_first() else {
        return;
    };
    Fault::of_body(reply);
    assert_eq!(read(reply, usize::from(*size) + 1), read(reply, usize::MAX));
});

fn read(reply: &[u8], size: usize) -> (Phase, [(Usage, bool); 2]) {
    let mut stream = Stream::default();
    let mut meters = [Meter::for_stream(), Meter::for_json(reply.len())];
    for part in reply.chunks(size) {
        stream.feed(part);
        for meter in &mut meters {
            meter.feed(part);
        }
    }
    (stream.finish(), meters.map(|meter| meter.finish(1)))
}
