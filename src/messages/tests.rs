//! The recordings of release 0.1.0 must be read, and written again under the same names.

use std::io::Write;
use std::os::fd::AsFd;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::job_variables::{BATCH_REQUEST, INHERITED, REQUEST};
use super::*;
use crate::channel::{Channel, memory_file, read_whole};
use crate::environment::{Change, Environment};
use crate::image::Digest;

macro_rules! recorded {
    ($name:literal) => {
        include_str!(concat!("../../tests/recorded/0.1.0/", $name))
    };
}

/// Receives `text` as that release sent it, and returns what this one sends for the same message.
fn resent<T: Serialize + DeserializeOwned>(text: &str, descriptors: usize) -> Value {
    let (sender, receiver) = Channel::pair().unwrap();
    let mut body = memory_file("recorded").unwrap();
    body.write_all(text.as_bytes()).unwrap();
    let enclosed = vec![body.as_fd(); 1 + descriptors];
    sender.send_descriptors(0, &enclosed).unwrap();
    let message: T = receiver.receive().unwrap().unwrap();
    sender.send(&message).unwrap();
    let body = receiver.receive_descriptors().unwrap().remove(0);
    serde_json::from_slice(&read_whole(&body.into()).unwrap()).unwrap()
}

/// Asserts that `new` has all that `old` has. It may have more fields.
#[track_caller]
fn assert_extends(new: &Value, old: &Value) {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            for (name, old) in old {
                assert_extends(new.get(name).expect(name), old);
            }
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
            (new.iter().zip(old)).for_each(|(new, old)| assert_extends(new, old));
        }
        _ => assert_eq!(new, old),
    }
}

#[test]
fn recorded_messages_keep_their_names() {
    type Reply<T> = Result<T, String>;
    for line in recorded!("messages.tsv").lines() {
        let [name, descriptors, text] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let resent = match name {
            "cleanup-leave" | "cleanup-sweep" => resent::<Cleanup>,
            "copy" => resent::<Copy>,
            "join-reply" => resent::<JoinReply>,
            "keep" => resent::<KeeperRequest>,
            "pull" => resent::<Pull>,
            "pull-reply" => resent::<Reply<<Pull as crate::helper::HelperRequest>::Reply>>,
            "resolve" => resent::<Resolve>,
            "resolve-reply" => resent::<Reply<Digest>>,
            "serve" => resent::<Serve>,
            "unpack" => resent::<Unpack>,
            "unpack-reply" => resent::<Reply<crate::store::ImageId>>,
            _ => panic!("{name}"),
        };
        let new = resent(text, descriptors.parse().unwrap());
        assert_extends(&new, &serde_json::from_str(text).unwrap());
    }
}

fn variables(recorded: &str) -> Environment {
    Environment::from_entries(recorded.lines().map(str::as_bytes))
}

#[test]
fn recorded_job_variables_keep_their_names() {
    fn check<T: Serialize + DeserializeOwned>(variable: job_variables::JobVariable<T>, text: &str) {
        let old = variables(text);
        let value = variable.read(&old).unwrap().unwrap();
        let Change::Set(name, new) = &variable.write(Some(&value), &old).unwrap()[0] else {
            panic!("nothing is set");
        };
        let parse = |text: &std::ffi::OsStr| serde_json::from_slice(text.as_encoded_bytes());
        assert_extends(
            &parse(new).unwrap(),
            &parse(old.get(name).unwrap()).unwrap(),
        );
    }
    check(BATCH_REQUEST, recorded!("queued-job.env"));
    check(BATCH_REQUEST, recorded!("queued-hetjob.env"));
    check(REQUEST, recorded!("step.env"));
    check(INHERITED, recorded!("script.env"));
}

#[test]
fn a_later_version_is_refused_by_name() {
    let mut job = variables(recorded!("step.env"));
    job.set("SLURM_PYXIS_REQUEST_VERSION", "2");
    let error = REQUEST.read(&job).unwrap_err().to_string();
    assert!(error.contains("a later release of pyxis-rs"), "{error}");

    let (sender, receiver) = Channel::pair().unwrap();
    sender.send_descriptors(2, &[sender.as_fd()]).unwrap();
    let error = receiver.receive::<()>().unwrap_err().to_string();
    assert!(error.contains("a later release of pyxis-rs"), "{error}");
}
