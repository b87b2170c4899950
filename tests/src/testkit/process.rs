//! Guarded processes and reserved ports, and that a killed test leaves nothing behind.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use workload_sdk_testkit::{Cluster, Port, Process, Program, Signal, eventually};

fn shell(script: &str) -> Result<Process> {
    Ok(Process::spawn(Command::new("sh").args(["-c", script]))?)
}

/// Waits for the line "pids: 1 2 3".
async fn announced_pids(process: &Process) -> Result<Vec<u32>> {
    let line = || async {
        let output = process.stdout();
        let line = output
            .split_once("pids:")
            .and_then(|(_, rest)| rest.split_once('\n'));
        line.map(|(pids, _)| pids.to_owned())
            .ok_or_else(|| output.clone() + &process.stderr())
    };
    // Long enough for the process to install the programs and start a cluster.
    let line = eventually("the process names its children", line)
        .within(Duration::from_secs(900))
        .satisfies(|_| true)
        .await?;
    Ok(line
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?)
}

/// A zombie counts as ended: in a container, nothing may ever reap it.
fn running(pids: &[u32]) -> Vec<String> {
    let stats = pids
        .iter()
        .filter_map(|pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).ok());
    stats.filter(|stat| !stat.contains(") Z ")).collect()
}

async fn all_end(pids: &[u32]) -> Result<()> {
    eventually("the processes end", || async { anyhow::Ok(running(pids)) })
        .satisfies(Vec::is_empty)
        .await?;
    Ok(())
}

#[tokio::test]
async fn process_gives_its_output_and_exit_status() -> Result<()> {
    let process =
        shell("trap 'echo bye >&2; exit 3' TERM; echo pids: $$; while :; do sleep 0.1; done")?;
    assert_eq!(announced_pids(&process).await?, [process.pid()]);
    assert_eq!(process.exit_status()?, None);
    process.signal(Signal::Terminate)?;
    assert_eq!(process.wait().await?.code(), Some(3));
    assert_eq!(process.stderr(), "bye\n");
    assert!(
        process
            .signal(Signal::Kill)
            .unwrap_err()
            .to_string()
            .contains("has ended")
    );
    Ok(())
}

#[tokio::test]
async fn dropping_a_process_ends_its_children_too() -> Result<()> {
    let process = shell("sleep 600 & echo pids: $$ $!; wait")?;
    let pids = announced_pids(&process).await?;
    assert_eq!(running(&pids).len(), 2);
    drop(process);
    all_end(&pids).await
}

#[test]
fn reserved_port_admits_a_server_and_refuses_clients_without_one() -> Result<()> {
    let port = Port::reserve()?;
    assert!(std::net::TcpStream::connect(port.address()).is_err());
    let _server = std::net::TcpListener::bind(port.address())?;
    std::net::TcpStream::connect(port.address())?;
    Ok(())
}

/// Runs itself in a second process, which starts a cluster and is then killed.
#[tokio::test]
async fn killed_test_leaves_no_process_or_file() -> Result<()> {
    const VICTIM: &str = "TESTKIT_TEST_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let cluster = Cluster::builder().start().await?;
        let frozen = shell("exec sleep 600")?;
        frozen.signal(Signal::Stop)?;
        let programs = [
            Program::Etcd,
            Program::ApiServer,
            Program::ControllerManager,
            Program::Scheduler,
        ];
        let pids = programs.map(|program| cluster.pid(program).unwrap().to_string());
        println!("pids: {} {}", pids.join(" "), frozen.pid());
        return std::future::pending().await;
    }

    let temp = tempfile::tempdir()?;
    let victim = Process::spawn(
        Command::new(std::env::current_exe()?)
            .args(["--nocapture", "killed_test_leaves_no_process_or_file"])
            .env(VICTIM, "1")
            .env("TMPDIR", temp.path()),
    )?;
    let pids = announced_pids(&victim).await?;
    let files = || async { temp.path().read_dir().map(Iterator::count) };
    assert_eq!((running(&pids).len(), files().await?), (5, 1));

    victim.signal(Signal::Kill)?;
    assert_eq!(victim.wait().await?.signal(), Some(9));
    all_end(&pids).await?;
    eventually("the folder is removed", files).is(0).await?;
    Ok(())
}
