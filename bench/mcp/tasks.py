"""Twenty model-written tasks that need one to three calls, through the chat.

    python -m bench.mcp.tasks -m MODEL.gguf --results FILE

Thinking is off, and all else is at the chat's defaults. Every call is approved, since only tools
that read are offered. Tasks that are in the results file are not run again.
"""

import argparse
import json
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench.mcp.servers import declaration, make_repository
from tests.support.servers import Server, wait_until
from tests.web.scripted import ChatClient

OFFERED = {
    "time_convert_time",
    "git_git_status",
    "git_git_log",
    "git_git_show",
    "git_git_diff_unstaged",
    "git_git_branch",
    "everything_get-sum",
}
MOST_ROUNDS = 5
# The calls that a task needs, its question, and patterns that the answer must all match.
TASKS = [
    (1, "It is 09:15 in UTC. What time is it in Kathmandu?", ["15:00|3:00"]),
    (1, "Convert 22:40 in Tokyo to the time in Kolkata.", ["19:10|7:10"]),
    (1, "A call is at 08:05 in Nairobi. When is that in Singapore?", ["13:05|1:05"]),
    (1, "Add 48213 and 91877 with your tool.", ["140,?090"]),
    (1, "Which file in the repository is untracked?", [r"anchor\.md"]),
    (1, "Who wrote the latest commit?", ["Navigator"]),
    (1, "What is the message of the oldest commit?", ["tide table"]),
    (1, "Which local branches does the repository have?", ["main", "storm-sails"]),
    (1, "In my unstaged changes, what is the new berth number?", [r"\b59\b"]),
    (1, "Show the commit HEAD. How often does the light flash?", [r"\b37\b"]),
    (2, "It is 06:20 in UTC. What time is it in Tokyo, and in Dubai?", ["15:20|3:20", "10:20"]),
    (2, "Use your tool to add 7351 and 2968, and then add 44519 to that.", ["54,?838"]),
    (
        2,
        "Name the untracked file, and the author of the latest commit.",
        [r"anchor\.md", "Navigator"],
    ),
    (
        2,
        "List the local branches, and tell me which file is modified.",
        ["storm-sails", r"berth\.txt"],
    ),
    (2, "Find the commit by Deckhand in the log, and show it. When is high water?", ["6:42"]),
    (2, "Read my unstaged changes, and add the old and the new berth number.", [r"\b142\b"]),
    (2, "Show HEAD, and add 9586 to the number of seconds in it.", ["9,?623"]),
    (
        3,
        "It is 01:30 in UTC. Give me the time in Seoul, Lagos and Karachi.",
        ["10:30", "2:30", "6:30"],
    ),
    (
        3,
        "Tell me the untracked file, the local branches and the latest commit's author.",
        [r"anchor\.md", "storm-sails", "Navigator"],
    ),
    (
        3,
        "Find the commit about tides in the log, and show it. Its time is in UTC: "
        "what is it in Tokyo?",
        ["15:42|3:42"],
    ),
]


def run_task(url: str, number: int, fields: dict[str, str]) -> dict[str, Any]:
    with ChatClient(url) as client:
        client.timeout = 120
        address = client.begin(TASKS[number][1], **fields)
        for rounds in range(MOST_ROUNDS + 1):
            while 'id="stop-reply"' in client.get(address).text:
                time.sleep(2)
            messages = client.chat(address)["messages"]
            last = messages[-1]
            calls = [part for part in last.get("parts", []) if part["type"] == "call"]
            if not calls or last["status"] != "done" or rounds == MOST_ROUNDS:
                break
            assert {call["name"] for call in calls} <= OFFERED
            approval = f"{address}/messages/{last['id']}/calls?answer=once"
            client.act(approval, call=list(range(len(calls)))).raise_for_status()
    return {
        "task": number,
        "steps": [p for m in messages for p in m.get("parts", []) if p["type"] != "text"],
        "answer": "" if calls else last["content"],
    }


def report(rows: list[dict[str, Any]]) -> None:
    """A task ends right if its answer matches, and the model has called a tool for it."""
    for needed in (1, 2, 3):
        some = [row for row in rows if TASKS[row["task"]][0] == needed]
        called = [row for row in some if row["steps"]]
        right = [
            row["task"]
            for row in called
            if all(re.search(p, row["answer"], re.IGNORECASE) for p in TASKS[row["task"]][2])
        ]
        print(f"{needed} calls: {len(right)} of {len(some)} right, {len(called)} with a call")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", "--model", required=True)
    parser.add_argument("--results", type=Path, required=True)
    parser.add_argument("--parallel", type=int, default=5)
    options = parser.parse_args()
    options.results.touch()

    def rows() -> list[dict[str, Any]]:
        return [json.loads(line) for line in options.results.read_text().splitlines()]

    if left := sorted(set(range(len(TASKS))) - {row["task"] for row in rows()}):
        with tempfile.TemporaryDirectory() as folder:
            repository = make_repository(Path(folder, "harbour"))
            flags = ["-m", options.model, "-c", 8192, "-np", options.parallel, "--reasoning", "off"]
            with Server("serve", *flags, "--mcp-servers-json", declaration(repository)) as server:

                def panel() -> str:
                    return server.client.get("/ui/tool-servers?in_view=false").text

                wait_until(lambda: panel().count(">Ready<") == 3, "the servers are ready", 150)
                off = set(re.findall(r'data-tool="(.*?)"', panel())) - OFFERED
                fields = {
                    "server_tools": " ".join(
                        ["time git everything", *(f"!{name}" for name in off)]
                    ),
                    "system_prompt": f"My Git repository is at {repository}.",
                    "seed": "1",
                    "n_predict": "300",
                }

                def run(number: int) -> None:
                    row = run_task(server.url, number, fields)
                    with options.results.open("a") as file:
                        print(json.dumps(row), file=file)

                with ThreadPoolExecutor(options.parallel) as pool:
                    list(pool.map(run, left))
    report(rows())


if __name__ == "__main__":
    main()
