//! `myreplicaset crd`, `myreplicaset rbac` and `myreplicaset run`.

// The work is all waiting, so more threads would only add hand-overs and memory.
#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    myreplicaset::manager().main().await
}
