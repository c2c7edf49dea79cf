"""Tianwen's drafters beside the `gepa` package: one model, the same tasks to learn from, the same budget.

    drafters.py URL SET SYSTEM...

URL is an OpenAI-compatible server, SET is `routing` or `booleans`, and a SYSTEM is `parent`, `gepa` or the path of a
tianwen binary. Each line of output has the calls that a system spent, and its score on the tasks that it never saw.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import gepa
from gepa.adapters.default_adapter.default_adapter import EvaluationResult

EVALS = Path(__file__).parents[3] / "shared/corpus/evals"
CALLS_PER_TASK = 5
ANSWER_TOKENS = 24
REFLECTION_TOKENS = 512


def routing():
    skill = (
        "Route the customer's message to one team: security, currency, delivery, retention or disputes. "
        "Answer with the team's name only."
    )
    with (EVALS / "support-routing.csv").open(encoding="utf-8") as file:
        return skill, [(row["input"], row["expected"]) for row in csv.DictReader(file)]


def booleans():
    examples = json.loads((EVALS / "bbh-boolean_expressions.json").read_text())["examples"]
    skill = "Evaluate the Boolean expression. Answer with True or False only."
    return skill, [(example["input"], example["target"]) for example in examples]


class Model:
    def __init__(self, url):
        self.url, self.calls = url, 0

    def chat(self, messages, tokens=ANSWER_TOKENS):
        self.calls += 1
        body = {"model": "local", "messages": messages, "max_tokens": tokens, "temperature": 0}
        request = urllib.request.Request(
            f"{self.url}/chat/completions", json.dumps(body).encode(), {"content-type": "application/json"}
        )
        with urllib.request.urlopen(request) as response:
            return json.load(response)["choices"][0]["message"]["content"]


def is_right(answer, expected):
    return answer.strip().strip("\"'`*").removesuffix(".").lower() == expected.lower()


def with_gepa(url, skill, seen):
    def evaluate(task, answer):
        right = is_right(answer, task["answer"])
        return EvaluationResult(float(right), "Correct." if right else f"Wrong. The answer is: {task['answer']}")

    model = Model(url)
    result = gepa.optimize(
        seed_candidate={"system_prompt": skill},
        trainset=[{"input": text, "answer": answer, "additional_context": {}} for text, answer in seen],
        task_lm=model.chat,
        evaluator=evaluate,
        reflection_lm=lambda prompt: model.chat([{"role": "user", "content": prompt}], REFLECTION_TOKENS),
        max_metric_calls=CALLS_PER_TASK * len(seen),
        logger=type("Stderr", (), {"log": lambda _, line: print(line, file=sys.stderr)})(),
    )
    return result.best_candidate["system_prompt"], model.calls


def with_tianwen(program, url, skill, seen, unseen):
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        project.mkdir()
        (project / "skill.md").write_text(skill + "\n")
        rows = [(*task, "discovery") for task in seen] + [(*task, "gate") for task in unseen]
        suite = [dict(zip(["input", "expected", "split"], row, strict=True)) for row in rows]
        (project / "suite.json").write_text(json.dumps(suite))
        runtimes = "".join(
            f'[runtime.{name}]\nkind = "model"\nprovider = "custom"\nbase_url = "{url}"\nmodel = "local"\n'
            f"max_tokens = {tokens}\nparallel = 1\ntimeout = 3600\n"
            for name, tokens in [("default", ANSWER_TOKENS), ("writer", REFLECTION_TOKENS)]
        )
        (project / "tianwen.toml").write_text(
            f'{runtimes}[skill.it]\npath = "skill.md"\nsuite = "suite.json"\ncheck = "lenient"\n'
            f'drafter = "writer"\ndraft_runs = {(CALLS_PER_TASK - 1) * len(seen)}\n'
        )
        environment = os.environ | {"TIANWEN_HOME": f"{folder}/home", "TIANWEN_EPHEMERAL_PORTS": "true"}

        def tianwen(*words):
            command = [program, "--json", "-C", project, *words]
            return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False).stdout)

        try:
            if best := tianwen("draft", "it")["candidate_id"]:
                version = tianwen("candidate", "show", best)["version"]
                tianwen("skill", "export", version, f"{folder}/best")
                skill = Path(folder, "best/skill.md").read_text().strip()
            return skill, tianwen("stats")["runs"]
        finally:
            tianwen("daemon", "stop")


def main(url, name, *systems):
    parent, tasks = {"routing": routing, "booleans": booleans}[name]()
    random.Random(1).shuffle(tasks)
    cut = len(tasks) * 3 // 10
    seen, unseen = tasks[:cut], tasks[cut:]
    for system in systems:
        if system == "parent":
            skill, calls = parent, 0
        elif system == "gepa":
            skill, calls = with_gepa(url, parent, seen)
        else:
            skill, calls = with_tianwen(system, url, parent, seen, unseen)
        model = Model(url)
        answers = (
            (model.chat([{"role": "system", "content": skill}, {"role": "user", "content": text}]), expected)
            for text, expected in unseen
        )
        right = sum(is_right(answer, expected) for answer, expected in answers)
        print(f"{name} {Path(system).name}: {calls} calls, {right} of {len(unseen)} unseen tasks", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
