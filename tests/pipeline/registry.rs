//! `image docker://`, against a registry on loopback that wants a token and redirects its blobs.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::fixture::{Layout, SITE, command, config, gzip, layer, refusal, root, tar_of};
use crate::support::{Run, Scratch, assert_mentions};
use crate::web::{Reply, Request, Server};

/// `me:right`
const LOGIN: &str = "bWU6cmlnaHQ=";

struct Registry {
    root: Scratch,
    api: Server,
    storage: Server,
}

impl Registry {
    /// `v1` is healthy, and `v2` has one more layer, which breaks it. `send` may spoil a blob's reply.
    fn start(send: impl Fn(&[u8], &Request, usize) -> Reply + Send + Sync + 'static) -> Self {
        let root = root();
        let removal = tar_of([(format!("{SITE}/kernels/.wh.libcudart.so.12"), Vec::new())]);
        let layers = [gzip(&layer(&root, &["opt"])), removal];
        let tags = [1, 2].map(|count| Layout(&root).image(&config("amd64", &[]), &layers[..count]));
        let blobs = root.path("oci/blobs/sha256");
        let read = move |digest: &str| {
            std::fs::read(blobs.join(digest.rsplit(':').next().unwrap())).unwrap()
        };
        let manifests = tags.map(|it| read(it["digest"].as_str().unwrap()));
        let storage =
            Server::start(move |request, earlier| send(&read(request.target()), request, earlier));
        let elsewhere = storage.address.clone();
        let api = Server::start(move |request, _| {
            let (target, authorization) =
                (request.target(), request.header("authorization").unwrap_or_default());
            let challenge = format!(
                "Bearer realm=\"http://{}/token\",service=\"ours\"",
                request.header("host").unwrap()
            );
            match target.rsplit_once('/').unwrap() {
                ("", _)
                    if authorization.ends_with(LOGIN)
                        && target
                            .ends_with("service=ours&scope=repository%3Ateam%2Fapp%3Apull") =>
                {
                    Reply::whole(br#"{"token": "granted"}"#)
                }
                _ if authorization != "Bearer granted" => {
                    Reply::status(401).with("WWW-Authenticate", &challenge)
                }
                ("/v2/team/app/manifests", "v1") => Reply::whole(&manifests[0]),
                ("/v2/team/app/manifests", "v2") => Reply::whole(&manifests[1]),
                ("/v2/team/app/manifests", digest) if digest.contains(':') => {
                    Reply::whole(&manifests[0])
                }
                ("/v2/team/app/blobs", digest) => {
                    Reply::status(307).with("Location", &format!("http://{elsewhere}/{digest}"))
                }
                _ => Reply::status(404),
            }
        });
        let registry = Self { root, api, storage };
        registry.log_in(json!({ "auths": { &registry.api.address: { "auth": LOGIN } } }));
        registry
    }

    fn healthy() -> Self {
        Self::start(|blob, request, _| Reply::ranged(blob, request))
    }

    fn log_in(&self, settings: Value) {
        self.root.write("home/.docker/config.json", settings.to_string());
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = command(
            &self.root,
            &arguments.replace("APP", &format!("docker://{}/team/app", self.api.address)),
        );
        command.env("HOME", self.root.path("home"));
        command
    }
}

#[test]
fn a_rebuild_downloads_only_its_new_layer() {
    let registry = Registry::healthy();
    let downloads = |arguments, errors: &[&str]| {
        let before = registry.storage.requests().len();
        assert_eq!(registry.command(arguments).report().codes("error"), errors);
        // One is for the config.
        registry.storage.requests().len() - before - 1
    };
    assert_eq!(downloads("image APP:v1", &[]), 1);
    assert_eq!(downloads("image APP:v1", &[]), 0);
    assert_eq!(downloads("image APP:v2", &["missing-library"]), 1);
    for pack in std::fs::read_dir(registry.root.path("home/.cache/stackcheck/layers-v2")).unwrap() {
        std::fs::write(pack.unwrap().path(), "damaged").unwrap();
    }
    assert_eq!(downloads("image APP:v2", &["missing-library"]), 2);
    assert!(registry.storage.requests().iter().all(|it| it.header("authorization").is_none()));
}

#[test]
fn a_helper_gives_the_login() {
    let registry = Registry::healthy();
    registry.log_in(json!({ "credHelpers": { &registry.api.address: "ours" } }));
    assert_mentions(refusal(&mut registry.command("image APP:v1")), &["credential helper"]);
    let helper = registry.root.write(
        "bin/docker-credential-ours",
        "#!/bin/sh\nread _\necho '{\"Username\": \"me\", \"Secret\": \"right\"}'",
    );
    std::fs::set_permissions(helper, std::fs::Permissions::from_mode(0o755)).unwrap();
    registry.command("image APP:v1").env("PATH", registry.root.path("bin")).report().assert_clean();
}

#[test]
fn what_the_registry_refuses_is_said_plainly() {
    let registry = Registry::healthy();
    assert_mentions(refusal(&mut registry.command("image APP:v9")), &["no tag v9"]);
    assert_mentions(
        refusal(&mut registry.command(&format!("image APP@sha256:{}", "0".repeat(64)))),
        &["digest"],
    );
    let before = registry.api.requests().len();
    assert_mentions(refusal(&mut registry.command("image APP:v1 --offline")), &["--offline"]);
    assert_eq!(registry.api.requests().len(), before);

    registry.log_in(
        json!({ "auths": { &registry.api.address: { "username": "me", "password": "hunter2" } } }),
    );
    let message = refusal(&mut registry.command("image APP:v1"));
    assert!(message.contains("password is wrong") && !message.contains("hunter2"), "{message}");
    registry.log_in(json!({}));
    assert_mentions(refusal(&mut registry.command("image APP:v1")), &["wants credentials"]);
}

#[test]
fn a_download_goes_on_where_it_broke_off() {
    for heeds_ranges in [true, false] {
        let registry = Registry::start(move |blob, request, earlier| {
            let reply =
                if heeds_ranges { Reply::ranged(blob, request) } else { Reply::whole(blob) };
            match earlier {
                1 => Reply::status(503),
                2 => reply.cut_after(500),
                _ => reply,
            }
        });
        registry.command("image APP:v1").report().assert_clean();
    }
}

#[test]
fn a_layer_that_never_arrives_whole_is_refused_and_not_cached() {
    let cut = Registry::start(|blob, _, _| Reply::whole(blob).cut_after(500));
    assert_mentions(
        refusal(&mut cut.command("image APP:v1")),
        &["layer 1 of 1", "the download is cut short"],
    );
    let changed = Registry::start(|blob, _, _| {
        Reply::whole(
            &[&blob[..4], &[if blob[0] == b'{' { blob[4] } else { 1 }], &blob[5..]].concat(),
        )
    });
    assert_mentions(refusal(&mut changed.command("image APP:v1")), &["do not have the digest"]);
    for registry in [cut, changed] {
        assert_eq!(
            std::fs::read_dir(registry.root.path("home/.cache/stackcheck/layers-v2"))
                .unwrap()
                .count(),
            0
        );
    }
}

#[test]
fn a_policy_lists_references() {
    let registry = Registry::healthy();
    for (tag, status) in [("v1", 0), ("v2", 1)] {
        registry.root.write(
            "ci/stackcheck.toml",
            format!("images = ['docker://{}/team/app:{tag}']", registry.api.address),
        );
        assert_eq!(registry.command("gate --policy ci/stackcheck.toml").run().status, status);
    }
}

/// A registry that lets anyone pull `v1` with a token. `intercept` may answer in its place.
fn public(
    intercept: impl Fn(&Request, usize) -> Option<Reply> + Send + Sync + 'static,
) -> (Command, Server, Scratch) {
    let root = root();
    let manifest = Layout(&root).image(&config("amd64", &[]), &[gzip(&layer(&root, &["opt"]))]);
    let blobs = root.path("oci/blobs/sha256");
    let server = Server::start(move |request, earlier| {
        intercept(request, earlier).unwrap_or_else(|| {
            let name = request.target().rsplit('/').next().unwrap();
            let digest = if name == "v1" { manifest["digest"].as_str().unwrap() } else { name };
            let blob = std::fs::read(blobs.join(digest.rsplit(':').next().unwrap()));
            Reply::whole(&blob.unwrap_or_default())
        })
    });
    let mut pull = command(&root, &format!("image docker://{}/team/app:v1", server.address));
    pull.env("HOME", root.path("home"));
    (pull, server, root)
}

/// nvcr.io answers an expired token with another realm, which refuses anonymous clients.
#[test]
fn a_pull_outlasts_its_token() {
    let (mut pull, server, _root) = public(|request, earlier| {
        let host = request.header("host").unwrap();
        let challenge = |realm: &str| {
            Reply::status(401)
                .with("WWW-Authenticate", &format!("Bearer realm=\"http://{host}/{realm}\""))
        };
        // A token is good for the one request after it.
        let fresh = format!("Bearer {}", earlier.saturating_sub(1));
        match (request.target().split('?').next().unwrap(), request.header("authorization")) {
            ("/proxy_auth", _) => {
                Some(Reply::whole(json!({ "token": earlier.to_string() }).to_string().as_bytes()))
            }
            ("/token", _) => Some(Reply::status(401)),
            (_, None) => Some(challenge("proxy_auth")),
            (_, Some(token)) => (token != fresh).then(|| challenge("token")),
        }
    });
    pull.report().assert_clean();
    let tokens =
        server.requests().iter().filter(|it| it.target().starts_with("/proxy_auth")).count();
    assert_eq!(tokens, 3, "one each for the manifest, the configuration and the layer");
}

#[test]
fn a_rate_limit_is_waited_for_or_passed_on_in_the_registrys_words() {
    let limited = |seconds: &'static str, times: usize| {
        public(move |request, earlier| {
            let error = json!({ "code": "TOOMANYREQUESTS", "message": "You have reached your pull rate limit." });
            let reply = Reply::whole(json!({ "errors": [error] }).to_string().as_bytes());
            (request.target().contains("manifests") && earlier <= times)
                .then(|| reply.with_status(429).with("Retry-After", seconds))
        })
    };
    let (mut pull, _server, _root) = limited("1", 1);
    pull.report().assert_clean();
    let (mut pull, _server, _root) = limited("21600", 100);
    assert_mentions(refusal(&mut pull), &["429", "your pull rate limit", "wait 6h"]);
}

#[test]
fn a_manifest_of_schema_1_is_named_as_such() {
    let (mut pull, _server, _root) = public(|request, _| {
        let manifest =
            json!({ "schemaVersion": 1, "architecture": "amd64", "fsLayers": [], "history": [] });
        request.target().ends_with("v1").then(|| Reply::whole(manifest.to_string().as_bytes()))
    });
    assert_mentions(refusal(&mut pull), &["schema 1", "skopeo copy"]);
}
