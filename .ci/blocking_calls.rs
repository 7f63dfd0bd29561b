//! Makes each call in the manual's `clippy.toml` once, for `.ci/blocking-lints`. It is never run.

use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command};
use std::sync::{Barrier, Condvar, Mutex, mpsc};
use std::time::Duration;
use std::{fs, io, thread};

pub fn threads(time: Duration) {
    thread::sleep(time);
    thread::park();
    thread::park_timeout(time);
    thread::scope(|_| ());
    _ = thread::spawn(|| ()).join();
    _ = (mpsc::channel::<()>(), mpsc::sync_channel::<()>(1), Condvar::new(), Barrier::new(2));
    drop(Mutex::new(()).lock());
}

pub fn sockets(address: SocketAddr, path: &str, time: Duration) {
    _ = (TcpStream::connect(address), TcpStream::connect_timeout(&address, time));
    _ = (TcpListener::bind(address), UdpSocket::bind(address), address.to_socket_addrs());
    _ = (UnixStream::connect(path), UnixListener::bind(path));
}

pub fn files(path: &str) {
    _ = (fs::read(path), fs::read_to_string(path), fs::write(path, ""), io::stdin());
    _ = (fs::File::open(path), fs::File::create(path), fs::OpenOptions::new().open(path));
    _ = (fs::copy(path, path), fs::read_dir(path), fs::remove_dir_all(path));
}

pub fn processes(mut command: Command, mut child: Child) {
    _ = (command.output(), command.status(), child.wait(), child.wait_with_output());
}
