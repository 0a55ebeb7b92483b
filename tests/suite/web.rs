//! The ResourceManager over HTTP, reached with a cluster file's `web` and `token`.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use nmhost_cluster::Client;
use serde_json::{Value, json};

use crate::support::{Submit, cluster_of};

fn key_of(client: &Client, key: &str) -> String {
    let file: toml::Table = fs::read_to_string(client.cluster_file().unwrap()).unwrap().parse().unwrap();
    file[key].as_str().unwrap().into()
}

/// Gives the status code and the body.
fn get(client: &Client, route: &str, token: Option<&str>) -> (u16, Value) {
    let mut stream = TcpStream::connect(key_of(client, "web").strip_prefix("http://").unwrap()).unwrap();
    let authorization = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    write!(stream, "GET /ws/v1/cluster/{route} HTTP/1.0\r\n{authorization}\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), serde_json::from_str(body).unwrap())
}

#[test]
fn a_token_reads_the_cluster_its_nodes_and_its_applications() {
    let (cluster, alice) = cluster_of(1);
    let read = |route| {
        let (code, body) = get(&alice, route, Some(&key_of(&alice, "token")));
        assert_eq!(code, 200, "{body}");
        body
    };
    assert_eq!(read("info")["clusterInfo"]["state"], "STARTED");
    let node = &read("nodes")["nodes"]["node"][0];
    assert_eq!((&node["id"], &node["availMemoryMB"]), (&json!(cluster.nodes()[0].id()), &json!(16 << 10)));
    assert_eq!(read("apps"), json!({ "apps": {} }));

    alice.shell("--name <b>\"mine\"", "echo").run().success();
    let application = &read("apps")["apps"]["app"][0];
    let told = ["id", "user", "name", "finalStatus"].map(|field| application[field].as_str().unwrap());
    assert_eq!(told, [&alice.latest(), "alice", "<b>\"mine\"", "SUCCEEDED"]);
}

#[test]
fn a_request_without_a_token_of_this_cluster_is_refused() {
    let [(_cluster, alice), (_other, stranger)] = [0, 0].map(cluster_of);
    let (foreign, altered) = (key_of(&stranger, "token"), key_of(&alice, "token") + "0");
    for route in ["info", "apps", "nodes"] {
        for token in [None, Some(""), Some(&*foreign), Some(&*altered)] {
            assert_eq!(get(&alice, route, token).0, 401, "{route} with {token:?}");
        }
    }
}
