//! Connecting to several addresses, and the modes that wrapped descriptors are left in.
#![cfg(unix)]

use std::io;
use std::os::fd::AsFd;

use loomlet::net::Pollable;
use socket2::SockRef;

fn is_nonblocking(io: &impl AsFd) -> bool {
    SockRef::from(io).nonblocking().unwrap()
}

#[test]
fn the_last_pollable_of_a_file_restores_the_mode_that_it_had() {
    let (reader, writer) = io::pipe().unwrap();
    let wrap = || Pollable::new(writer.try_clone().unwrap()).unwrap();
    let (first, other_end, second) = (wrap(), Pollable::new(&reader).unwrap(), wrap());
    drop(first);
    assert!(is_nonblocking(&writer));
    drop(second);
    assert!(!is_nonblocking(&writer) && is_nonblocking(&reader));
    drop(other_end);
    assert!(!is_nonblocking(&reader));

    SockRef::from(&writer).set_nonblocking(true).unwrap();
    drop(wrap());
    assert!(is_nonblocking(&writer));
}

#[test]
#[cfg(target_os = "linux")]
fn a_silent_address_does_not_keep_the_next_from_being_tried() {
    use loomlet::net::{TcpListener, TcpStream};
    use loomlet::timeout;

    use crate::common::*;

    let [silent, good] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    SockRef::from(&silent).listen(0).unwrap();
    let [silent, good] = [&silent, &good].map(|it| it.local_addr().unwrap());
    let fills_the_backlog = TcpStream::connect(silent).unwrap();
    let deaf = fills_the_backlog.local_addr().unwrap();
    let test = || {
        let stream = timeout(60 * SECOND, || TcpStream::connect(&[deaf, silent, deaf, good][..]));
        assert_eq!(stream.unwrap().peer_addr().unwrap(), good);
        let error = timeout(20 * MILLI, || TcpStream::connect(&[silent, deaf][..])).unwrap_err();
        assert!(loomlet::Error::from(error).is_timeout());
        let error = TcpStream::connect(&[deaf, deaf][..]).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
    };
    runtime(1).run(test);
    test();
}
