//! Downloads from servers that misbehave, and the secrets that go to them.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::project::{Project, Wheel, refusal};
use crate::support::{BINARY, Run, assert_mentions, has_program, skip};
use crate::web::{Reply, Request, Server};

/// `me:hush`, in Base64.
const LOGIN: &str = "Basic bWU6aHVzaA==";

/// A project whose one wheel is at `url`, in which `HOST` stands for the server.
fn served(url: &str, answer: fn(&[u8], &Request, usize) -> Reply) -> (Project, Server) {
    let (project, wheel) = (Project::new(), Wheel::pure("a"));
    let bytes = wheel.bytes.clone();
    let server = Server::start(move |request, earlier| answer(&bytes, request, earlier));
    let url = url.replace("HOST", &server.address).replace("FILE", &wheel.file_name);
    project.write_lock(&wheel.entry(&format!("url = \"{url}\"")));
    (project, server)
}

fn behind_login(bytes: &[u8], request: &Request, _: usize) -> Reply {
    if request.header("authorization") == Some(LOGIN) {
        Reply::whole(bytes)
    } else {
        Reply::status(401)
    }
}

#[test]
fn a_wheel_is_downloaded_once_and_never_under_offline() {
    let (project, server) = served("http://HOST/FILE", |bytes, _, _| Reply::whole(bytes));
    assert_mentions(
        refusal(&mut project.lock("--offline")),
        &["a-1.0-py3-none-any.whl is not in the cache"],
    );
    assert_eq!(server.requests().len(), 0);
    for flags in ["", "", "--offline"] {
        project.lock(flags).report().assert_clean();
    }
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_download_that_breaks_off_goes_on_where_it_stopped() {
    let (project, server) = served("http://HOST/FILE", |bytes, request, earlier| match earlier {
        0 => Reply::status(503),
        1 => Reply::whole(bytes).stalling_after(100),
        2..6 => Reply::ranged(bytes, request).cut_after(50),
        _ => Reply::ranged(bytes, request),
    });
    project.lock("--timeout 1").report().assert_clean();
    assert_eq!(server.requests().last().unwrap().header("range"), Some("bytes=300-"));
}

#[test]
fn a_server_that_says_when_to_come_back_is_asked_again_or_quoted() {
    let (project, server) = served("http://HOST/FILE", |bytes, _, earlier| match earlier {
        0 => Reply::status(429).with("Retry-After", "1"),
        1 => Reply::status(503).with("Retry-After", "Thu, 01 Jan 2026 00:00:00 GMT"),
        _ => Reply::whole(bytes),
    });
    project.lock("").report().assert_clean();
    assert_eq!(server.requests().len(), 3);

    let (project, server) =
        served("http://HOST/FILE", |_, _, _| Reply::status(429).with("Retry-After", "7200"));
    assert_mentions(refusal(&mut project.lock("")), &["429", "asks to wait 2h"]);
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn one_connection_serves_a_chain_of_requests() {
    let (project, server) = served("http://HOST/FILE", |bytes, request, earlier| match earlier {
        0..3 => Reply::whole(b"moved").with_status(302).with("Location", request.target()),
        _ => Reply::whole(bytes),
    });
    project.lock("").report().assert_clean();
    assert_eq!((server.requests().len(), server.connections()), (4, 1));
}

#[test]
fn a_server_that_ignores_ranges_is_read_from_the_start() {
    let (project, server) = served("http://HOST/FILE", |bytes, _, earlier| {
        Reply::whole(bytes).cut_after(if earlier == 0 { 100 } else { usize::MAX })
    });
    project.lock("").report().assert_clean();
    assert_eq!(server.requests().len(), 2);
}

#[test]
fn a_failed_download_is_an_error_that_names_its_cause_and_no_secret() {
    type Answer = fn(&[u8], &Request, usize) -> Reply;
    let rows: [(Answer, &str); 8] = [
        (|_, _, _| Reply::status(404), "404"),
        (|_, _, _| Reply::status(401), "401 Unauthorized to the credentials"),
        (|_, _, _| Reply::status(500), "500 Internal Server Error, in each of 4 attempts"),
        (|bytes, _, _| Reply::whole(bytes).cut_after(100), "cut short"),
        (|bytes, _, _| Reply::whole(bytes).stalling_after(0), "stalls"),
        (|bytes, _, _| Reply::whole(&bytes[1..]), "and the lock says"),
        (|bytes, _, _| Reply::whole(&bytes.repeat(2)), "larger than"),
        (|_, request, _| Reply::status(302).with("Location", request.target()), "redirects"),
    ];
    std::thread::scope(|scope| {
        for (answer, cause) in rows {
            scope.spawn(move || {
                let (project, _server) = served("http://me:hush@HOST/FILE?token=hush", answer);
                let said = refusal(&mut project.lock("--timeout 1 -vv"));
                assert_mentions(said.lines().last().unwrap(), &["a-1.0-py3-none-any.whl", cause]);
                assert!(!said.contains("hush"), "{said}");
                assert_mentions(refusal(&mut project.lock("--offline")), &["not in the cache"]);
            });
        }
    });
}

#[test]
fn a_login_is_found_where_pip_and_uv_keep_it() {
    let ways: [fn(&Project, &str, &mut Command); 6] = [
        |project, host, _| {
            let stored = format!(
                "[[credential]]\nservice = 'http://{host}/'\nusername = 'me'\nscheme = 'basic'\npassword = 'hush'\n"
            );
            project.0.write("home/.local/share/uv/credentials/credentials.toml", stored);
        },
        |_, host, command| {
            _ = command.env("PIP_INDEX_URL", format!("http://me:hush@{host}/simple"))
        },
        |project, _, _| {
            _ = project.0.write("home/.netrc", "machine 127.0.0.1 login me password hush\n")
        },
        |_, host, command| _ = command.env("UV_INDEX_URL", format!("http://me:hush@{host}/simple")),
        |_, host, command| _ = command.arg(format!("--index=http://me:hush@{host}/simple")),
        |project, host, command| {
            project.0.write(
                "pyproject.toml",
                format!("[[tool.uv.index]]\nname = 'our-own'\nurl = 'http://{host}/simple'\n"),
            );
            command.env("UV_INDEX_OUR_OWN_USERNAME", "me").env("UV_INDEX_OUR_OWN_PASSWORD", "hush");
        },
    ];
    for give in ways {
        let (project, server) = served("http://HOST/FILE", behind_login);
        assert_mentions(refusal(&mut project.lock("")), &["401", ".netrc"]);
        let mut command = project.lock("");
        give(&project, &server.address, &mut command);
        let report = command.report();
        report.assert_clean();
        assert!(!report.0.to_string().contains("hush"));
    }
}

#[test]
fn a_login_does_not_follow_a_redirect_to_another_server() {
    let (project, storage) = served("http://HOST/FILE", |bytes, _, _| Reply::whole(bytes));
    let there = format!("http://{}/signed", storage.address);
    let index = Server::start(move |_, _| Reply::status(302).with("Location", &there));
    let url = format!("url = \"http://me:hush@{}/a-1.0-py3-none-any.whl\"", index.address);
    project.write_lock(&Wheel::pure("a").entry(&url)).lock("").report().assert_clean();
    assert_eq!(index.requests()[0].header("authorization"), Some(LOGIN));
    assert_eq!(storage.requests()[0].header("authorization"), None);
}

#[test]
fn a_proxy_is_used_unless_the_server_is_exempt() {
    let (project, server) = served("http://HOST/FILE", |bytes, _, _| Reply::whole(bytes));
    let proxy = Server::start(|_, _| Reply::status(404));
    let through_proxy = || {
        let mut command = project.lock("");
        command.env("HTTP_PROXY", format!("http://me:hush@{}", proxy.address));
        command
    };
    assert_mentions(refusal(&mut through_proxy()), &["404"]);
    let request = &proxy.requests()[0];
    assert!(request.target().starts_with(&format!("http://{}/", server.address)), "{request:?}");
    assert_eq!(request.header("proxy-authorization"), Some(LOGIN));
    let for_https = project
        .lock("")
        .env("HTTPS_PROXY", &proxy.address)
        .env("STACKCHECK_CACHE_DIR", "other")
        .report();
    for_https.assert_clean();
    through_proxy().env("NO_PROXY", "example.invalid,127.0.0.1").report().assert_clean();
}

#[test]
fn a_private_certificate_authority_is_trusted_once_it_is_named() {
    if !has_program("openssl") {
        return skip("openssl is not installed");
    }
    let (project, wheel) = (Project::new(), Wheel::pure("a"));
    project.add(&wheel);
    let openssl = |line: &str| {
        let mut command = Command::new("openssl");
        command.current_dir(project.0.root()).args(line.split_whitespace());
        command
    };
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for line in [
        format!("{new} -subj /CN=ca -keyout ca.key -out ca.pem"),
        format!("{new} -subj /CN=host -keyout host.key -out host.pem {leaf}"),
    ] {
        assert_eq!(openssl(&line).run().status, 0);
    }
    let mut server =
        openssl("s_server -WWW -accept 127.0.0.1:0 -cert host.pem -key host.key -naccept 2");
    let mut server = server.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines().map_while(Result::ok);
    let address = lines.find_map(|line| Some(line.strip_prefix("ACCEPT ")?.to_owned())).unwrap();
    project.write_lock(
        &wheel.entry(&format!("url = \"https://{address}/wheels/{}\"", wheel.file_name)),
    );

    let (untrusted, trusted) =
        (project.lock("").run(), project.lock("").env("PIP_CERT", "ca.pem").run());
    let _ = (server.kill(), server.wait());
    assert_mentions(untrusted.stderr, &["certificate", "PIP_CERT"]);
    assert_eq!((untrusted.status, trusted.status), (2, 0), "{trusted:?}");
}

#[test]
fn only_a_download_opens_a_network_connection() {
    if !has_program("strace") {
        return skip("strace is not installed");
    }
    let (project, _server) = served("http://HOST/FILE", |bytes, _, _| Reply::whole(bytes));
    project.0.write("site/a-1.dist-info/METADATA", "Name: a\nVersion: 1\n");
    let connects = |arguments: &str| {
        let mut strace = Command::new("strace");
        strace.current_dir(project.0.root()).env_clear().env("HOME", project.0.root());
        strace.args(["-f", "-e", "trace=%network", BINARY]).args(arguments.split(' '));
        let outcome = strace.run();
        assert!(outcome.status < 2 && !outcome.stdout.is_empty(), "{outcome:?}");
        outcome.stderr.contains("AF_INET")
    };
    assert!(!connects("env site --expect-gpus 0") && !connects("env site --gpu h100"));
    assert!(connects("lock --python 3.11"));
    assert!(!connects("lock --python 3.11"));
}
