mod adaptive;
mod model;
mod queue;
mod shortcut;
