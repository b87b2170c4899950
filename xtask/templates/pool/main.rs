//! The controller for the kind RunnerPool.

mod api;
mod controller;
#[cfg(test)]
mod tests;

#[tokio::main]
async fn main() -> std::process::ExitCode {
    controller::manager().main().await
}
