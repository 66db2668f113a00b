//! `run`, `demo`, `check` and `completions`, as typed.

use crate::support::*;

#[tokio::test]
async fn one_line_protects_an_api() {
    let (api, folder) = (Api::start().await, Folder::new());
    for command in [&["run"][..], &[]] {
        let flags = ["--upstream", &api.url, "--limit", "2 / Minute", "--listen", "127.0.0.1:0"];
        let gateway = Gateway::spawn(&folder, folder.command(&[command, &flags].concat())).await;
        assert_eq!(gateway.get("/any").statuses(3).await, [200, 200, 429]);
        assert!(gateway.log().contains("per_ip: 2 per minute, 2 at once, for each address"));
    }
    assert_eq!(api.count(), 4);
}

#[test]
fn wrong_arguments_exit_with_2_and_say_why() {
    let upstream = ["--upstream", "http://127.0.0.1:1"];
    for (arguments, expected) in [
        (&["frobnicate"][..], "frobnicate"),
        (&["run", upstream[0], upstream[1]], "--limit"),
        (&["run", upstream[0], upstream[1], "--limit", "fast"], "COUNT/PERIOD"),
        (&["run", "--upstream", "localhost:3000", "--limit", "1/s"], "http://HOST:PORT"),
        (&["run", "--listen", "127.0.0.1:1"], "--upstream"),
        (&["run", "-c", "a.toml", upstream[0], upstream[1], "--limit", "1/s"], "--config"),
    ] {
        let finished = Folder::new().run(arguments);
        assert_eq!(finished.code, 2, "{arguments:?}");
        assert!(finished.stderr.contains(expected), "{}", finished.stderr);
    }
}

#[test]
fn check_warns_of_a_missing_folder_for_a_file_that_the_gateway_writes() {
    for (setting, path, warns) in [
        ("log.access", "absent/log", true),
        ("server.state_file", "absent/state", true),
        ("log.access", "log", false),
    ] {
        let folder =
            Folder::with_config(&format!("{setting} = '{path}'\n[[routes]]\nrespond = {{}}"));
        let finished = folder.run(&["check"]);
        assert_eq!((finished.code, finished.stderr.contains("folder does not exist")), (0, warns));
    }
}

#[test]
fn a_missing_file_is_named() {
    let finished = Folder::new().run(&[]);
    assert_eq!(finished.code, 1);
    assert!(finished.stderr.contains("cannot read gateway.toml"), "{}", finished.stderr);
}

#[tokio::test]
async fn the_demo_does_what_it_suggests() {
    let folder = Folder::new();
    let command =
        folder.command(&["demo", "--listen", "127.0.0.1:0", "--listen-tls", "127.0.0.1:0"]);
    let gateway = Gateway::spawn(&folder, command).await;
    gateway.wait_for_log(&format!("curl -ki https://{}/", gateway.addresses()[1])).await;
    let statuses = gateway.get("/").statuses(20).await;
    assert_eq!((&statuses[..10], statuses.contains(&429)), (&[200; 10][..], true));
    assert_eq!(gateway.post("/login", "a").statuses(6).await, [401, 401, 401, 401, 401, 429]);
    assert_eq!(
        gateway.get("/v1/items").header("X-Api-Key", "a").await.number("x-ratelimit-limit"),
        100
    );
    assert_eq!(gateway.get("/reports").passes_at_once(3).await, 3);
}

#[test]
fn a_taken_port_names_the_flag_or_the_line() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let demo = Folder::new().run(&["demo", "--listen", "127.0.0.1:0", "--listen-tls", &address]);
    assert_eq!(demo.code, 1);
    assert!(demo.stderr.contains(&address) && demo.stderr.contains("`--listen-tls`"));

    let config = format!("[[listeners]]\naddress = '{address}'\n[[routes]]\nrespond = {{}}");
    let folder = Folder::with_config(&config);
    assert_eq!(folder.run(&["check"]).code, 0, "check binds nothing");
    let run = folder.run(&["run"]);
    assert_eq!(run.code, 1);
    assert!(run.stderr.contains("gateway.toml:2:11") && run.stderr.contains("already in use"));
}

#[test]
fn every_mistake_is_reported_in_one_go() {
    let folder = Folder::with_config(
        "[[listeners]]\naddress = '127.0.0.1:0'\ntls = [{ cert = 'gone.pem' }]\n\
         [limits.per_ip]\nrate = '100/fortnight'\nbrust = 5\n\
         [[routes]]\nupstream = 'http://127.0.0.1:1'\nlimits = ['per_pi']",
    );
    for command in ["check", "run"] {
        let finished = folder.run(&[command]);
        assert_eq!((finished.code, finished.stderr.matches("error:").count()), (1, 4));
        for expected in [
            "gateway.toml:3:17",
            "cannot read gone.pem",
            "gateway.toml:5:8",
            "did you mean `burst`?",
            "gateway.toml:9:11",
            "did you mean `per_ip`?",
        ] {
            assert!(finished.stderr.contains(expected), "{expected} in {}", finished.stderr);
        }
    }
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let (folder, shipped) = (Folder::new(), include_str!("../../gateway.toml"));
    folder.write("gateway.toml", shipped);
    let clean = folder.run(&["check"]);
    assert_eq!((clean.code, &*clean.stderr), (0, ""));
    assert!(clean.stdout.contains("login: 5 in any 10 minutes, for each address; only 401"));

    folder.write("gateway.toml", format!("\u{feff}{}", shipped.replace('\n', "\r\n")));
    assert_eq!(folder.run(&["check"]).stdout, clean.stdout);

    let utf16 =
        format!("\u{feff}{shipped}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    folder.write("gateway.toml", utf16);
    assert!(folder.run(&["check"]).stderr.contains("save it as text in UTF-8"));
}

#[tokio::test]
async fn refusals_are_summed_up_in_the_log() {
    let config = "limits.few.rate = '1/h'\n[[routes]]\nrespond = {}\nlimits = ['few']";
    let mut gateway = Gateway::start(config).await;
    gateway.get("/").statuses(101).await;
    gateway.stop().await;
    let log = gateway.log();
    let counts = log.lines().filter_map(|line| line.split_once("limit few refused "));
    let counts: Vec<u32> =
        counts.map(|(_, rest)| rest.split(' ').next().unwrap().parse().unwrap()).collect();
    assert_eq!(counts.iter().sum::<u32>(), 100);
    assert!(counts.len() < 5, "{log}");
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let Finished { code, stdout, .. } = Folder::new().run(&["completions", shell]);
        assert!(code == 0 && stdout.contains("replay") && stdout.contains("window"), "{shell}");
    }
    assert_eq!(Folder::new().run(&["completions", "dos"]).code, 2);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = Folder::with_config("routes = [{ respond = {} }]");
    folder.write("log", "::1 - - [25/Dec/2026:18:00:00 +0000] \"GET / HTTP/1.1\" 200 1");
    for arguments in [
        &["completions", "bash"][..],
        &["schema"],
        &["check"],
        &["explain", "/"],
        &["replay", "log"],
        &["replay", "--json", "log"],
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = folder.command(arguments).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments:?}");
    }
}
