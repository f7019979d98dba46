mod guard;
mod queue;
mod shortcut;
