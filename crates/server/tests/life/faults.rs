//! A server whose system calls fail. A request may fail with them, but none hangs or gets a wrong
//! answer, and afterwards the server is as it was.
//!
//! `HIGHWATER_FAULT_SEEDS="7 8 9"` tries those seeds in place of the usual one.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};

use crate::harness::*;

/// The share of calls that fail, as one in so many. Most requests fail at first, and few at last.
const RARITIES: [u32; 2] = [6, 25];

const ROUTES: &str = r#"
    route = [
        { files = "root", browse = true },
        { path = "/app/", files = "root", spa = true },
        { path = "/echo", cgi = "echo" },
        { path = "/far/", proxy = "BACK_END", strip-prefix = true },
    ]"#;

#[test]
fn failing_system_calls_on_uring() {
    survives_failing_calls("uring");
}

#[test]
fn failing_system_calls_on_epoll() {
    survives_failing_calls("epoll");
}

#[test]
fn failing_system_calls_on_poll() {
    survives_failing_calls("poll");
}

fn survives_failing_calls(driver: &str) {
    let seeds = std::env::var("HIGHWATER_FAULT_SEEDS").unwrap_or("1".into());
    let stage = Stage::new();
    let (injector, journal) = (stage.injector(), stage.path("journal"));
    for seed in seeds.split_whitespace() {
        for one_in in RARITIES {
            println!("seed {seed}, one call in {one_in}");
            let mut command = Command::new(&injector);
            command.args([seed, &one_in.to_string()]).arg(&journal);
            command.arg(highwater().get_program());
            let server = stage.start(command, driver);
            let at_rest = stage.descriptors(&server);

            fs::write(&journal, "").unwrap();
            let mut failed = 0;
            eventually("requests have failed", || {
                server.signal(Signal::HUP);
                server.signal(Signal::USR1);
                failed += stage.ask_for_everything(&server);
                failed > 0
            });
            print!("{}", fs::read_to_string(&journal).unwrap());
            fs::remove_file(&journal).unwrap();
            stage.expect_recovery(server, at_rest);
        }
    }
}

#[test]
fn only_a_few_descriptors_to_spare() {
    let stage = Stage::new();
    for (driver, spare) in [("uring", 5), ("epoll", 4)] {
        let server = stage.start(highwater(), driver);
        let at_rest = stage.descriptors(&server);
        let maximum = getrlimit(Resource::Nofile).maximum;
        let limit = |current| {
            let limit = Rlimit { current, maximum };
            prlimit(Some(server.pid()), Resource::Nofile, limit).unwrap();
        };
        limit(Some((at_rest + spare) as u64));
        assert!(stage.ask_for_everything(&server) > 0);
        limit(maximum);
        stage.expect_recovery(server, at_rest);
    }
}

/// A site, and a sound server that has it too and acts as the back end.
struct Stage {
    site: Site,
    back_end: Server,
    /// Each target, and its right answer. Those of `echo` are posted that answer.
    answers: Vec<(String, Vec<u8>)>,
}

impl Stage {
    fn new() -> Self {
        let site = Site::new();
        site.write("small", noise(3000))
            .write("large", noise(400_000))
            .write("text.txt", prose("text"))
            .write("index.html", "index")
            .write("list/a", "a")
            .link("list/b", "a")
            .write("../draft", "#!/bin/sh\necho\nexec cat\n");
        // A file that this process had open for writing could be busy in another test's child.
        succeed(Command::new("install").args(["draft", "echo"]), &site);
        let routes = ROUTES.replace("BACK_END", "unix:none");
        let text = format!(
            "{}listen = '127.0.0.1:0'\nworkers = 1\n[[site]]{routes}",
            cgi_user()
        );
        let mut command = highwater();
        site.write("../back.toml", format!("admission = 'off'\n{text}"));
        command.arg("run").arg(site.outside("back.toml"));
        let back_end = Server::spawn(command).ready();

        let files = "/small /large /text.txt /list/ /app/route /far/small /far/large".split(' ');
        let fetch = |target: &str| back_end.get(target.trim_start_matches("/far"));
        let files = files.map(|target| (target.into(), fetch(target).is(200).body.clone()));
        let posts = [("/echo", 100), ("/echo", 300_000), ("/far/echo", 300_000)];
        let posts = posts.map(|(target, len)| (target.into(), noise(len)));
        Self {
            answers: files.chain(posts).collect(),
            site,
            back_end,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.site.outside(name)
    }

    fn injector(&self) -> PathBuf {
        (self.site).write("../inject.c", include_str!("inject_faults.c"));
        succeed(
            Command::new("cc").args(["inject.c", "-o", "inject"]),
            &self.site,
        );
        self.path("inject")
    }

    /// A small send buffer makes the kernel's own sends short, those of io_uring among them.
    fn start(&self, mut command: Command, driver: &str) -> Server {
        let routes = ROUTES.replace("BACK_END", &self.back_end.address().to_string());
        let text = format!(
            "{}listen = ['127.0.0.1:0', {{ address = '127.0.0.2:0', tls = true }}]
            driver = '{driver}'\nworkers = 1\nadmission = 'off'\nsend-buffer = '64KiB'
            access-log = 'log'\naccess-log-format = 'json'
            [[site]]\ntls = 'self-signed'{routes}",
            cgi_user()
        );
        self.site.write("../site.toml", text).write("../log", "");
        command.arg("run").arg(self.path("site.toml"));
        Server::spawn(command).ready()
    }

    /// Without the site's files and directories, which the cache holds for a while.
    fn descriptors(&self, server: &Server) -> usize {
        let open = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
        let files = open.flat_map(|entry| fs::read_link(entry?.path()));
        let root = self.site.root().canonicalize().unwrap();
        files.filter(|file| !file.starts_with(&root)).count()
    }

    /// Asks for every target in every protocol, and counts the requests that plainly failed.
    fn ask_for_everything(&self, server: &Server) -> usize {
        let [plain, secure] = server.addresses()[..2] else {
            unreachable!()
        };
        let ways = [
            format!("--http1.1 http://{plain}"),
            format!("--http1.1 --insecure https://{secure}"),
            format!("--http2 --insecure https://{secure}"),
        ];
        let (mut curl, mut asked) = (Command::new("curl"), Vec::new());
        for way in &ways {
            for (target, answer) in &self.answers {
                let at = asked.len();
                let mut words = format!("{way}{target} -s --compressed --noproxy * -o got-{at}");
                if target.ends_with("/echo") {
                    self.site.write(format!("../sent-{at}"), answer);
                    words += &format!(" -H Expect: --data-binary @sent-{at}");
                }
                curl.args((at > 0).then_some("--next"))
                    .args(words.split(' '))
                    .args(["-m", &PATIENCE.as_secs().to_string()])
                    .args(["-w", "%{exitcode} %{response_code}\n"]);
                asked.push((format!("{way}{target}"), answer));
            }
        }
        let output = curl.current_dir(self.path("")).output().unwrap().stdout;
        let outcomes = String::from_utf8(output).unwrap();
        assert_eq!(outcomes.lines().count(), asked.len());
        let mut failed = 0;
        for (at, (outcome, (request, answer))) in outcomes.lines().zip(asked).enumerate() {
            match outcome.split_once(' ').unwrap() {
                ("0", "200") => {
                    let got = fs::read(self.path(&format!("got-{at}"))).unwrap();
                    assert!(got == *answer, "{request} got a wrong body");
                }
                ("28", _) => panic!("{request} hung"),
                ("7", _) => panic!("{request} found no server"),
                (_, "000" | "200" | "500" | "502" | "503") => failed += 1,
                (_, status) => panic!("{request} got {status}"),
            }
        }
        failed
    }

    fn expect_recovery(&self, mut server: Server, descriptors: usize) {
        assert_eq!(self.ask_for_everything(&server), 0);
        let reloads = || server.stderr().matches("highwater: reloaded").count();
        let before = reloads();
        server.signal(Signal::HUP);
        eventually("a reload is taken", || reloads() > before);
        server.get("/last").is(404);
        eventually("its descriptors are back", || {
            self.descriptors(&server) == descriptors
        });
        server.stop();

        // A line may be cut short, but it spoils no other.
        let log = fs::read_to_string(self.path("log")).unwrap();
        assert!(log.contains("/last"));
        for line in log.lines() {
            let is_one = !line.get(1..).unwrap_or_default().contains('{');
            let is_whole = serde_json::from_str::<serde_json::Value>(line).is_ok();
            assert!(is_one && (is_whole || !line.ends_with('}')), "{line}");
        }
    }
}

#[track_caller]
fn succeed(command: &mut Command, site: &Site) {
    let status = command.current_dir(site.outside("")).status();
    assert!(status.unwrap().success(), "{command:?}");
}
