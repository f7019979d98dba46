//! The bank's side of the marathon: what it applied, and whether that was each thing once.

use std::collections::{HashMap, HashSet};

use rand::RngExt;
use rand::rngs::StdRng;

#[derive(Debug, Default)]
pub(super) struct Account {
    pub(super) payments: usize,
    /// The keys of its receipts, of which each takes effect once.
    pub(super) receipts: HashSet<String>,
    highest_token: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) accounts: HashMap<String, Account>,
    pub(super) is_fenced: bool,
    /// For the control: every check is told "absent".
    pub(super) is_forgetful: bool,
}

impl Ledger {
    /// Acts on a line from a worker. If it is a request, returns its kind and the answer.
    pub(super) fn serve(&mut self, line: &str, random: &mut StdRng) -> Option<(String, String)> {
        let words: Vec<_> = line.split_once("bank ")?.1.split(' ').collect();
        let [kind, id, token, key] = words[..] else {
            panic!("a request was cut short: {line:?}");
        };
        let account = self.accounts.get_mut(id).unwrap();
        let token: u64 = token.parse().unwrap();
        let is_outranked = self.is_fenced && token < account.highest_token;
        account.highest_token = account.highest_token.max(token);
        let word = match kind {
            "check" if account.payments == 0 || self.is_forgetful => "absent",
            "check" => "applied",
            _ if is_outranked || random.random_bool(0.1) => "error",
            _ => {
                match kind {
                    "pay" => account.payments += 1,
                    _ => drop(account.receipts.insert(key.to_owned())),
                }
                ["applied", "error"][usize::from(random.random_bool(0.1))]
            }
        };
        Some((kind.to_owned(), format!("{word} {id} {token}\n")))
    }

    pub(super) fn unfinished(&self) -> usize {
        let accounts = self.accounts.values();
        accounts.filter(|it| it.receipts.is_empty()).count()
    }
}
