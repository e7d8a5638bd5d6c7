use std::net::SocketAddr;
use std::os::unix::net::UnixStream;

use argon2::{Argon2, PasswordHasher};
use base64::Engine;
use socket2::{Domain, Socket, Type};

use crate::harness::{Client, Server, Site, request};
use crate::{command, run, run_with};

pub fn basic(credentials: &str) -> String {
    let token = base64::engine::general_purpose::STANDARD.encode(credentials);
    format!("Authorization: Basic {token}")
}

pub fn auth_of_a(cost: u32) -> String {
    format!("auth.users.a = '{}'", bcrypt::hash("right", cost).unwrap())
}

pub fn client_at(address: &str, server: &Server) -> Client {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket
        .bind(&SocketAddr::new(address.parse().unwrap(), 0).into())
        .unwrap();
    socket.connect(&server.address().into()).unwrap();
    Client::new(socket)
}

#[test]
fn only_the_right_password_of_the_right_user_gets_in() {
    let site = Site::new();
    let cheap = Argon2::from(argon2::Params::new(8, 1, 1, None).unwrap());
    let hash = cheap.hash_password("pä:ss".as_bytes()).unwrap();
    site.write("../users", format!("\u{feff}# staff\r\n\r\nb:{hash}\r\n"));
    let server = run(
        &site,
        &format!(
            "[[site]]
             [[site.route]]
             files = 'root'
             auth.realm = 'The \"staff\"'
             auth.file = 'users'
             {}
             [[site.route]]
             path = '/inner'
             respond = 'inner'
             [[site.route]]
             path = '/open'
             respond = 'open'
             auth = false",
            auth_of_a(4)
        ),
    );
    let mut client = server.connect();
    let challenge = r#"Basic realm="The \"staff\"", charset="UTF-8""#;
    // The second round meets what the first has left in memory.
    for _ in 0..2 {
        for right in ["a:right", "b:pä:ss"] {
            client
                .ask("GET", "/hello.txt", &basic(right))
                .holds("hello");
        }
        let wrong = [
            "a:wrong", "a:", "a", "b:right", "c:right", "A:right", ":right",
        ]
        .map(basic);
        let malformed = [
            "",
            "Authorization: Basic !",
            "Authorization: Bearer YTpyaWdodA==",
        ];
        for field in wrong.iter().map(String::as_str).chain(malformed) {
            client
                .ask("GET", "/hello.txt", field)
                .is(401)
                .has("www-authenticate", challenge);
        }
    }
    client.get("/inner").is(401);
    client.get("/open/x").holds("open");
}

#[test]
fn passwords_are_checked_off_the_loop_and_few_may_wait() {
    let site = Site::new();
    // Nothing fits this hash, and finding that out takes hours.
    let endless = bcrypt::hash("", 4).unwrap().replace("$04$", "$30$");
    let server = run(
        &site,
        &format!(
            "[[site]]
             route = [
                {{ files = 'root', {} }},
                {{ path = '/slow', auth.users.a = '{endless}' }},
             ]",
            auth_of_a(4)
        ),
    );
    let known = || server.ask("GET", "/hello.txt", &basic("a:right"));
    known().is(200);
    let mut waiting: Vec<Client> = (0..257).map(|_| server.connect()).collect();
    for client in &mut waiting {
        client.send(request("GET", "/slow", &basic("a:guess")));
    }
    let has_reply = |client: &Client| rustix::io::ioctl_fionread(client.socket()).unwrap() > 0;
    crate::harness::eventually("one is refused", || waiting.iter().any(has_reply));
    waiting.retain(has_reply);
    assert_eq!(waiting.len(), 1);
    waiting[0].reply().is(503).has("retry-after", "1");
    known().is(200);
}

#[test]
fn addresses_are_allowed_and_denied() {
    let site = Site::new();
    let text = "listen = ['127.0.0.1:0', 'unix:socket']
        [[site]]
        route = [
            { respond = 'in', deny = '127.0.0.9' },
            { path = '/lan', allow = ['::1', '127.0.0.8/30', '127.0.0.2'] },
            { path = '/lan/all', allow = false, deny = false },
            { path = '/local', allow = 'unix' },
        ]";
    let server = Server::spawn(command("run", &site, text)).ready();
    let statuses = |mut client: Client| {
        ["/", "/lan", "/lan/all", "/local"].map(|path| client.get(path).status)
    };
    for (address, expected) in [
        ("127.0.0.1", [200, 403, 200, 403]),
        ("127.0.0.2", [200, 200, 200, 403]),
        ("127.0.0.9", [403, 403, 200, 403]),
        ("127.0.0.11", [200, 200, 200, 403]),
        ("127.0.0.12", [200, 403, 200, 403]),
    ] {
        assert_eq!(statuses(client_at(address, &server)), expected, "{address}");
    }
    let local = Client::new(UnixStream::connect(site.outside("socket")).unwrap());
    assert_eq!(statuses(local), [200, 403, 200, 200]);
}

#[test]
fn a_client_has_one_allowance_on_a_route_across_workers_and_models() {
    let site = Site::new();
    site.sparse("large", 200_000);
    for settings in [
        "workers = 4\naccess-log = '/dev/null'",
        "model = 'thread-per-conn'",
        "model = 'thread-pool'\nworkers = 4",
        "model = 'prefork'\nworkers = 4",
        "model = 'fork'",
    ] {
        let server = run_with(
            &site,
            settings,
            "[[site]]
             route = [
                { files = 'root', rate-limit = '1/h', burst = 6 },
                { path = '/other', respond = 'other', rate-limit = '1/1h' },
             ]",
        );
        for target in ["/hello.txt", "/large", "/none"].repeat(2) {
            assert_ne!(server.get(target).status, 429, "{settings}");
        }
        let refused = server.get("/hello.txt");
        let wait: u32 = refused
            .is(429)
            .field("retry-after")
            .unwrap()
            .parse()
            .unwrap();
        assert!((3000..=3600).contains(&wait));
        client_at("127.0.0.2", &server).get("/hello.txt").is(200);
        server.get("/other").is(200);
        server.get("/other").is(429);
    }
}

#[test]
fn no_spelling_gets_round_a_guard() {
    let server = run(
        &Site::new(),
        "[[site]]
         rewrite = [{ from = '/in/*', to = '/admin/{1}' }, { from = '/admin/out', to = '/out' }]
         route = [
            { respond = 'application' },
            { path = '/admin/', allow = [] },
            { path = '/admin/public', allow = false },
            { path = '/api/secret', allow = [] },
            { path = '/login', exact = true, allow = [] },
            { path = '/setup.php', exact = true, allow = [] },
         ]",
    );
    let guarded = r"/admin /admin/x //admin/x /./admin /%61dmin /%2561dmin /ADMIN/x /admin%2fx
        /admin%252Fx /%2fadmin /admin\x /\admin /admin%5cx /admin;a=b/x /admin%3bx /;/admin
        /;x%2fy/admin /admin%20/x /api;v=1/secret /api%2Fsecret /api;x\y/secret /api/%2e/secret
        /admin//public /admin/%70ublic /admin/public;x /login/ /Login /login;x /setup.php/x
        /in/x /admin/out http://a/admin";
    let climbing = r"/x/../admin /admin/../x /admin/%2e%2e/x /x/..;/admin /x/..%2fadmin /x\..\admin
        /admin/public/%252e%252e/x /admin/public/.%2e%5cx";
    let open = "/ /administrator /x/admin /api/a%2Fb /api/x;v=1 /x;y%2Fz /a..b /admin/public/a%2Fb
        /login/help /x?/../admin";
    let mut client = server.connect();
    for (targets, status) in [(guarded, 403), (climbing, 400), (open, 200)] {
        for target in targets.split_whitespace() {
            assert_eq!(client.get(target).status, status, "{target}");
        }
    }
}

#[test]
fn a_guarded_file_has_no_second_name() {
    let site = Site::new();
    site.write("plan.html", "plan")
        .write("dir/index.html", "index")
        .write("index.html", "home");
    let server = run(
        &site,
        "[[site]]
         route = [
            { files = 'root', try-files = '{path}.html', deny = '192.0.2.1' },
            { path = '/index.html', exact = true, headers.X-Home = 'yes' },
            { path = '/plan.html', exact = true, allow = [] },
            { path = '/dir/index.html', exact = true, allow = [] },
         ]",
    );
    server.get("/").holds("home");
    server.get("/x/../plan.html").is(403);
    server.get("/plan").is(404);
    server.get("/dir/").is(404);
}

#[test]
fn a_slow_hash_does_not_keep_another_user_out() {
    let site = Site::new();
    // This cost takes days.
    let endless = bcrypt::hash("", 4).unwrap().replace("$04$", "$31$");
    let route = format!(
        "files = 'root'\nauth.users.b = '{endless}'\n{}",
        auth_of_a(4)
    );
    let server = run(&site, &format!("[[site]]\n[[site.route]]\n{route}"));
    let mut slow = server.connect();
    slow.send(request("GET", "/hello.txt", &basic("b:any")));
    crate::harness::eventually("the slow hash has begun", || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap();
        let mut names = threads.flat_map(|it| std::fs::read_to_string(it?.path().join("comm")));
        names.any(|name| name == "password\n")
    });
    server.ask("GET", "/hello.txt", &basic("a:right")).is(200);
}

#[test]
fn a_capital_m_in_a_rate_is_a_minute() {
    let site = Site::new();
    let server = run(
        &site,
        "[[site]]\nroute = { respond = '', rate-limit = '1/M' }",
    );
    server.get("/").is(200);
    let wait: u32 = server
        .get("/")
        .is(429)
        .field("retry-after")
        .unwrap()
        .parse()
        .unwrap();
    assert!(wait <= 60, "{wait}");
}
