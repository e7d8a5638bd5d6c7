//! A case whose load is a scenario.

use crate::harness::{APP, BRIEF, Study, server};

const SCENARIO: &str = "[[group]]\nname = 'real-users'\nrate = {{users}}\ndata = 'rows.csv'
step = [{ path = '/{{csv:id}}', capture.link = { header = 'Content-Length' } }, { path = '/{{link}}' }]
[[group]]\nname = 'bots'\nrate = 20\nstep = [{ path = '/', expect-status = 404 }]";

fn study(settings: &str) -> Study {
    let app = server("app", APP);
    let study = Study::new(&format!(
        "{BRIEF}scenario = 'visits/all.toml'\nparameters.users = 40\n{settings}\n{app}"
    ));
    std::fs::create_dir(study.path("visits")).unwrap();
    study.write("visits/all.toml", SCENARIO);
    study.write("visits/rows.csv", "id\na\n");
    study
}

#[test]
fn its_groups_have_rows_and_figures_at_their_own_rates_or_scaled() {
    let study = study(
        "rate = ['as-written', 200]
        figures.bots = { title = 'Bots', unit = 'share', is = 'group.bots.errors' }
        figures.users = { title = 'Users', is = 'group.real_users.goodput' }
        [[finding]]\nid = 'a'\nclaim = 'A'\nwhere = 'rate=100'
        rules = [{ name = 'B', test = 'bots > 99%' }, { name = 'U', test = 'users > 0' }]",
    );
    let runs = study.measure("study.toml --repeats 3").runs;
    let bots = |run: usize| &runs[run].measured.load.as_ref().unwrap().groups[1];
    assert_eq!([0, 1].map(|run| bots(run).visits.started), [4, 8]);
    assert_eq!(runs[0].rate.unwrap().per_second, 100.0);

    let said = study.run("study.toml").stdout;
    let limited = runs.iter().any(|run| run.is_limited());
    assert!(said.contains("a: holds") || limited, "{said}");
    assert!(
        said.contains("bots: app") && said.contains("status 200: 12"),
        "{said}"
    );
    assert!(
        study
            .read("study-results/report.html")
            .contains("real-users/{{link}}")
    );
    study
        .run("study.toml --set users=40.0 --set rate=200")
        .expect(2, "have changed");
}

#[test]
fn its_capacity_is_that_of_a_closed_loop_without_its_rates() {
    let record =
        study("rate = '0.01x'\nload = '-c7'\n[[case]]\nname = 'a'\ncapacity_connections = 2")
            .measure("study.toml --set users=0.001");
    // At their written rates the users would send one request, and the bots get no good reply.
    assert!(record.capacities[0].goodput > 5.0);
}

#[test]
fn its_mistakes_are_found_before_anything_starts() {
    for (settings, flags, reason) in [
        ("", "--set users=many", "all.toml, line 3"),
        ("load = '--scenario a.toml'", "", "use the key `scenario`"),
        (
            "figures.a = { title = 'A', is = 'group.bots.speed' }",
            "",
            "no field speed",
        ),
    ] {
        study(settings)
            .run(&format!("study.toml {flags}"))
            .expect(2, reason);
    }
}
