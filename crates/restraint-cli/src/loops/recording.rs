//! One file, from its records to the verdicts on its runs.

use std::io::{self, Read};

use restraint_core::loops::LoopPolicy;
use serde_json::Value;

use super::{
    args::Args,
    record::{Conversation, Owner, Record},
    records,
    run::Run,
    runs::Runs,
};

/// A file that has this many strange objects before any message is no log.
const MAX_UNPLACED: usize = 1000;

/// Is told what a file comes to.
pub(super) trait Listener {
    fn verdict(&mut self, run: &Run) -> io::Result<()>;
    fn bad_line(&mut self, file: &str, number: u64, problem: &str);
}

/// Only the listener can fail. It is told whatever is wrong with the input.
pub(super) fn replay(
    input: impl Read,
    file: &str,
    args: &Args,
    policy: &LoopPolicy,
    listener: &mut impl Listener,
) -> io::Result<()> {
    let mut recording = Recording {
        file,
        args,
        policy,
        runs: Runs::new(args, policy),
        named: 0,
        log: None,
        is_log: false,
        unplaced: Vec::new(),
    };
    records::for_each(input, args.memory, |number, json| {
        let record = json.and_then(|json| Record::parse(json, args));
        let is_step = matches!(record, Ok(Record::Step(_)));
        let taken = record.and_then(|record| recording.take(record, number));
        if is_step || recording.unplaced.len() == MAX_UNPLACED {
            recording.reject_unplaced(listener);
        }
        if let Err(problem) = taken {
            listener.bad_line(file, number, &problem);
        }
        while let Some(run) = recording.runs.close_to_fit() {
            report(run, listener)?;
        }
        Ok(())
    })?;
    recording.reject_unplaced(listener);
    let mut runs = recording.runs.close_all();
    runs.try_for_each(|run| report(run, listener))
}

fn report(mut run: Run, listener: &mut impl Listener) -> io::Result<()> {
    run.end();
    listener.verdict(&run)
}

struct Recording<'a> {
    file: &'a str,
    args: &'a Args,
    policy: &'a LoopPolicy,
    runs: Runs<'a>,
    /// The runs that have needed a name.
    named: u64,
    /// The run of the messages that come a line each, once there has been one.
    log: Option<String>,
    is_log: bool,
    /// The lines that are mistakes unless the file turns out to be a log.
    unplaced: Vec<u64>,
}

impl Recording<'_> {
    fn take(&mut self, record: Record<'_>, line: u64) -> Result<(), String> {
        let (args, policy) = (self.args, self.policy);
        match record {
            Record::Step(step) => self
                .runs
                .add_to(&step.run, |run| run.take_step(&step, policy, args)),
            Record::Conversations(all) => {
                let taken = all.into_iter().map(|each| self.take_conversation(each));
                taken.fold(Ok(()), Result::and)
            }
            Record::Logged(owner, message) => {
                self.unplaced.clear();
                self.is_log = true;
                let id = match owner {
                    Owner::Subagent(agent) => self.name_of(&agent),
                    Owner::Run(id) => self.log.insert(id).clone(),
                    Owner::Unnamed => {
                        let id = self.log.take().unwrap_or_else(|| self.next_name());
                        self.log.insert(id).clone()
                    }
                };
                self.runs.add_to(&id, |run| {
                    message.map_or(Ok(()), |message| run.take_message(message, args))
                })
            }
            Record::Other => {
                self.unplaced.extend((!self.is_log).then_some(line));
                Ok(())
            }
        }
    }

    fn take_conversation(&mut self, conversation: Conversation<'_>) -> Result<(), String> {
        let own_name = match conversation.run {
            Owner::Unnamed => None,
            Owner::Run(id) => Some(id),
            Owner::Subagent(agent) => Some(self.name_of(&agent)),
        };
        let own_name = own_name.filter(|id| !self.runs.contains(id));
        let (id, args) = (own_name.unwrap_or_else(|| self.next_name()), self.args);
        self.runs.add_to(&id, |run| {
            let messages = conversation.messages.iter();
            let taken = messages.map(|message| run.take_message(message.get(), args));
            let taken = taken.fold(Ok(()), Result::and);
            run.end();
            taken
        })
    }

    /// The file's name, and from the second on with the run's number.
    fn next_name(&mut self) -> String {
        self.named += 1;
        match self.named {
            1 => Value::from(self.file).to_string(),
            number => self.name_of(&number.to_string()),
        }
    }

    /// The id of the file's run that `part` tells from its others.
    fn name_of(&self, part: &str) -> String {
        Value::from(format!("{}#{part}", self.file)).to_string()
    }

    fn reject_unplaced(&mut self, listener: &mut impl Listener) {
        for line in self.unplaced.drain(..) {
            listener.bad_line(self.file, line, &Record::out_of_place());
        }
    }
}
