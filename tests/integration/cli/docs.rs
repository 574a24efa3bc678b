//! The README and the manual in docs/: their commands, their links and their Rust code.

mod follow;
mod links;
mod rust_blocks;

use std::fs;

use follow::{Check, blocks, commands, follow_pages, missing_line};

use crate::support::{Process, Sandbox, project_path};

#[test]
fn the_commands_in_the_readme_and_the_docs_work() {
    assert!(follow_pages(false) > 20);
}

#[test]
fn the_upgrade_guide_migrates_a_store_of_the_first_release_and_goes_back() {
    let (sandbox, frozen) = (Sandbox::new(), project_path("tests/formats/v1/sled"));
    Process::spawn(sandbox.program("cp").arg("-R").arg(&frozen).arg(".dormouse")).wait().exits(0);
    let page = fs::read_to_string(project_path("docs/guides/upgrade-dormouse.md")).unwrap();
    let local: String = blocks(&page).into_iter().map(|(_, text)| text).filter(|text| !text.contains("://")).collect();

    let printed = Process::spawn(sandbox.program("sh").args(["-ec", &local])).wait().exits(0);
    assert_eq!(printed.stdout.matches("The store is sound: 10 trees").count(), 2, "{}", printed.stdout);
    assert_eq!(printed.stderr.matches("migrating the store from format 1 to 2").count(), 1, "{}", printed.stderr);
    Process::spawn(sandbox.program("diff").arg("-r").arg(&frozen).arg(".dormouse")).wait().exits(0);
}

#[test]
fn a_page_gives_files_and_outputs_and_asks_only_its_own_server() {
    let page = "```yaml file=a.yaml\nid: a\n```\n```yaml\nid: b\n```\n\
                ```sh\ncurl localhost:8080/runs\ncurl example.com\n```\n```text output\nok\n```\n";
    let expected = [
        ("id: a\n", Check::Saves("a.yaml".to_owned())),
        ("curl --fail-with-body localhost:8080/runs", Check::Requests),
        ("ok\n", Check::Printed),
    ];
    assert_eq!(commands(page), expected.map(|(text, check)| (text.to_owned(), check)));

    let output = "status    done, at step 3\nstate     sent\n";
    assert_eq!(missing_line("status done, …\n\nstate sent\n", output), None);
    assert_eq!(missing_line("state sent\nstatus done\n", output), Some("status done"));
}

#[test]
fn a_page_is_read_as_a_shell_would_and_nothing_outside_is_called() {
    let page = "```sh\ngit clone URL\ncargo run --release -- run a.yaml \\\n--id a # exits 1\ncargo run --example hello\n\
                timeout -s KILL 2 target/release/dormouse resume\ndormouse serve a.yaml &\n\
                dormouse list --store redis://host > runs\n```\n```sh no-run\ndormouse show a\necho b\n```\n";
    let expected = [
        ("dormouse run a.yaml  --id a # exits 1", Check::Exits(1)),
        ("timeout -s KILL 2 dormouse resume", Check::Exits(0)),
        ("exec dormouse serve a.yaml --listen 127.0.0.1:0", Check::Serves),
        ("dormouse list --store redis://host --help", Check::Parses),
        ("dormouse show a --help", Check::Parses),
    ];
    assert_eq!(commands(page), expected.map(|(line, check)| (line.to_owned(), check)));
}

#[test]
fn the_page_on_the_command_line_has_every_command() {
    let page = fs::read_to_string(project_path("docs/cli.md")).unwrap();
    let help = Sandbox::new().run(&["--help"]).exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names: Vec<_> =
        listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect();
    assert!(names.contains(&"run"), "{help}");
    for name in names {
        assert!(page.contains(&format!("`{name} ")) || page.contains(&format!("`{name}`")), "{name}");
    }
}
