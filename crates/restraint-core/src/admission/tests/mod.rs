mod adaptive;
mod model;
mod queue;
