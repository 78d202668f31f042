//! A real program that listens on loopback for as long as a test needs it.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use crate::support::eventually;

/// It is killed when dropped, and its log is printed if the test has failed.
pub struct Program {
    child: Child,
    log: NamedTempFile,
    pub address: String,
}

impl Program {
    /// `command` is given the address to listen on.
    pub fn start(command: impl FnOnce(&str) -> Command) -> Self {
        // Below the range that the kernel hands out, so that no connection takes the port meanwhile.
        let mut candidates = (10_000 + fastrand::u16(..9_000)..).map(|port| format!("127.0.0.1:{port}"));
        let address = candidates.find(|address| TcpListener::bind(address).is_ok()).unwrap();
        let (mut command, log) = (command(&address), NamedTempFile::new().unwrap());
        let spawned =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn();
        let child =
            spawned.unwrap_or_else(|error| panic!("{command:?}: {error}; run .ci/setup.d/deployment"));
        let mut program = Self { child, log, address };
        eventually("the program to listen", || {
            assert!(program.child.try_wait().unwrap().is_none(), "{command:?} has exited");
            TcpStream::connect(&program.address).ok()
        });
        program
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!(
                "--- the program's log\n{}",
                std::fs::read_to_string(self.log.path()).unwrap_or_default()
            );
        }
    }
}
