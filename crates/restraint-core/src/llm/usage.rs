//! The tokens that a reply says it used.

use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;

use super::splitter::Splitter;

/// The usual rule of thumb, for a count that the vendor does not give.
const BYTES_A_TOKEN: usize = 4;
/// A longer word is an image or a file, which takes far fewer tokens than its bytes suggest.
const LONGEST_WORD: usize = 1024;
/// The types of the events that end Anthropic's messages and OpenAI's responses.
const LAST_EVENTS: [&str; 4] = [
    "message_stop",
    "response.completed",
    "response.incomplete",
    "response.failed",
];

/// Tokens, by the price that they have. No token is in two of the counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Those of the prompt that had nothing to do with the cache.
    pub input: u64,
    /// Those of the prompt that were read from the cache.
    pub cache_read: u64,
    /// Those of the prompt that were written to the cache.
    pub cache_write: u64,
    /// Those of the reply, its reasoning included.
    pub output: u64,
}

impl Usage {
    /// A guess at the tokens in some JSON.
    pub fn estimate(json: &[u8]) -> u64 {
        let words = json.split(|byte| matches!(byte, b' ' | b'"' | b'\\'));
        let bytes: usize = words.map(|word| word.len().min(LONGEST_WORD) + 1).sum();
        (bytes / BYTES_A_TOKEN) as u64
    }

    /// All of them.
    pub fn total(&self) -> u64 {
        let prompt = [self.input, self.cache_read, self.cache_write];
        prompt.into_iter().fold(self.output, u64::saturating_add)
    }

    /// `None` if `usage` has no count that is known.
    fn read(usage: &Value) -> Option<Self> {
        let sum = |paths: &[&str]| {
            let counts = paths
                .iter()
                .filter_map(|path| usage.pointer(path)?.as_u64());
            counts.reduce(u64::saturating_add)
        };
        let first = |paths: &[&str]| paths.iter().find_map(|path| sum(&[path]));
        let input = first(&["/input_tokens", "/prompt_tokens"])
            .or(sum(&["/promptTokenCount", "/toolUsePromptTokenCount"]));
        let output = first(&["/output_tokens", "/completion_tokens"])
            .or(sum(&["/candidatesTokenCount", "/thoughtsTokenCount"]));
        let total = first(&["/total_tokens", "/totalTokenCount"]);
        input.or(output).or(total)?;

        // OpenAI and Gemini count the cache's tokens among the input. Anthropic does not.
        let read_within = first(&[
            "/input_tokens_details/cached_tokens",
            "/prompt_tokens_details/cached_tokens",
            "/cachedContentTokenCount",
        ]);
        let written_within = first(&[
            "/input_tokens_details/cache_write_tokens",
            "/prompt_tokens_details/cache_write_tokens",
        ]);
        let within = [read_within, written_within].into_iter().flatten();
        let mut read = Self {
            input: within.fold(input.unwrap_or(0), u64::saturating_sub),
            cache_read: read_within
                .or(first(&["/cache_read_input_tokens"]))
                .unwrap_or(0),
            cache_write: written_within
                .or(first(&["/cache_creation_input_tokens"]))
                .unwrap_or(0),
            output: output.unwrap_or(0),
        };
        // Some count reasoning only in the total.
        read.output += total.unwrap_or(0).saturating_sub(read.total());
        Some(read)
    }

    /// A stream's counts are running totals, and each event may leave some out.
    fn merge(self, later: Self) -> Self {
        if later.input == 0 && later.cache_read == 0 && later.cache_write == 0 {
            let output = self.output.max(later.output);
            return Self { output, ..self };
        }
        let or_earlier = |later, earlier| if later == 0 { earlier } else { later };
        Self {
            input: later.input,
            cache_read: or_earlier(later.cache_read, self.cache_read),
            cache_write: or_earlier(later.cache_write, self.cache_write),
            output: self.output.max(later.output),
        }
    }
}

/// The parts of a reply, or of an event, that say what was used and whether that is all.
#[derive(Deserialize)]
struct Reply {
    #[serde(default, alias = "usageMetadata")]
    usage: Value,
    #[serde(alias = "response")]
    message: Option<Box<Reply>>,
}

/// Reads one reply as it passes.
#[derive(Debug)]
pub struct Meter {
    form: Form,
    tally: Tally,
}

#[derive(Debug)]
enum Form {
    Stream(Splitter),
    /// What has come so far, and how much more may be kept.
    Whole(Vec<u8>, usize),
    /// JSON that there was no room for.
    Unread,
}

#[derive(Debug, Default)]
struct Tally {
    reported: Option<Usage>,
    /// A guess at the tokens that have come since the last report.
    unreported: u64,
    is_over: bool,
}

impl Meter {
    /// For server-sent events.
    pub fn for_stream() -> Self {
        Self {
            form: Form::Stream(Splitter::default()),
            tally: Tally::default(),
        }
    }

    /// For JSON of at most `limit` bytes.
    pub fn for_json(limit: usize) -> Self {
        Self {
            form: Form::Whole(Vec::new(), limit),
            tally: Tally::default(),
        }
    }

    /// Reads the next bytes, and says whether they end the reply. A client may not wait for more.
    pub fn feed(&mut self, bytes: &[u8]) -> bool {
        match &mut self.form {
            Form::Stream(splitter) => splitter.feed(bytes, |data| self.tally.event(data)),
            Form::Whole(kept, limit) if kept.len() + bytes.len() <= *limit => kept.extend(bytes),
            Form::Whole(..) | Form::Unread => {
                self.free();
                self.tally.unreported += Usage::estimate(bytes);
            }
        }
        self.tally.is_over
    }

    /// The bytes that it holds.
    pub fn memory(&self) -> usize {
        match &self.form {
            Form::Stream(splitter) => splitter.memory(),
            Form::Whole(kept, _) => kept.capacity(),
            Form::Unread => 0,
        }
    }

    /// Lets go of those bytes. Any usage that they would have reported is guessed at instead.
    pub fn free(&mut self) {
        match &mut self.form {
            Form::Stream(splitter) => splitter.skip_event(),
            Form::Whole(kept, _) => {
                self.tally.unreported = Usage::estimate(kept);
                self.form = Form::Unread;
            }
            Form::Unread => {}
        }
    }

    /// What the reply used, and whether the vendor said so. If not, the prompt is taken to have had
    /// `input` tokens, and the reply is guessed at.
    pub fn finish(mut self, input: u64) -> (Usage, bool) {
        match &mut self.form {
            Form::Stream(splitter) => splitter.finish(|data| self.tally.event(data)),
            Form::Whole(json, _) => self.tally.whole(json),
            Form::Unread => {}
        }
        let Tally {
            reported,
            unreported,
            is_over,
        } = self.tally;
        let mut usage = reported.unwrap_or(Usage {
            input,
            ..Usage::default()
        });
        if reported.is_none() || !is_over {
            usage.output = usage.output.saturating_add(unreported);
        }
        (usage, reported.is_some())
    }
}

impl Tally {
    fn event(&mut self, data: Option<&[u8]>) {
        let data = data.unwrap_or_default();
        let has = |text: &str| memmem::find(data, text.as_bytes()).is_some();
        // Most events carry about one token.
        self.unreported += 1;
        if has("\"usage")
            && let Ok(reply) = serde_json::from_slice(data)
        {
            self.report(&reply);
        }
        // A token or a tool's schema may spell these words too.
        let may_be_last = LAST_EVENTS.into_iter().any(has) || has("finishReason");
        self.is_over |= data == b"[DONE]" || (may_be_last && is_last(data));
    }

    /// Without `alt=sse`, Gemini's stream is one list.
    fn whole(&mut self, json: &[u8]) {
        let replies = match json.trim_ascii_start() {
            [b'[', ..] => serde_json::from_slice::<Vec<Reply>>(json),
            _ => serde_json::from_slice(json).map(|reply| vec![reply]),
        };
        replies
            .iter()
            .flatten()
            .for_each(|reply| self.report(reply));
        if self.reported.is_none() {
            self.unreported = Usage::estimate(json);
        }
    }

    fn report(&mut self, reply: &Reply) {
        let inner = || Usage::read(&reply.message.as_ref()?.usage);
        if let Some(usage) = Usage::read(&reply.usage).or_else(inner) {
            self.reported = Some(self.reported.unwrap_or_default().merge(usage));
            self.unreported = 0;
        }
    }
}

/// Gemini's events have no type, and the last says why the reply ended.
fn is_last(data: &[u8]) -> bool {
    serde_json::from_slice::<Value>(data).is_ok_and(|event| match event["type"].as_str() {
        Some(kind) => LAST_EVENTS.contains(&kind),
        None => event["candidates"][0]["finishReason"].is_string(),
    })
}
