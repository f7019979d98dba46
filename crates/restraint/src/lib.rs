//! Tower middleware that gives a request one deadline and one retry owner.
