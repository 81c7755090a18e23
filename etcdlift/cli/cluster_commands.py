"""The commands that take a cluster. One that only looks runs directly, and one that changes runs its flow."""

import os
from argparse import Namespace
from pathlib import Path

from etcdlift.base import LiftError
from etcdlift.cli.looking import read_only
from etcdlift.cli.running import run_flow, run_own_flow
from etcdlift.cluster.drift import inspect_configs
from etcdlift.cluster.finding_words import findings_outcome
from etcdlift.cluster.listed import require_listed
from etcdlift.operations.backup.catalogue import read_catalogue, read_without_hosts
from etcdlift.operations.backup.retention import ways_back
from etcdlift.operations.backup.words import listing
from etcdlift.operations.drift.words import drift_outcome
from etcdlift.operations.health.diagnosis import diagnose
from etcdlift.operations.health.health_pass import run_pass
from etcdlift.operations.health.manifest import apply_policy, policy_from
from etcdlift.operations.health.metrics import publish, text_file
from etcdlift.operations.health.readings import take_readings
from etcdlift.operations.health.words import health_outcome
from etcdlift.operations.rollback.rollback import needed_backups
from etcdlift.operations.upgrade.plan import make_plan
from etcdlift.operations.upgrade.status import status as read_status
from etcdlift.operations.upgrade.status_words import audit_outcome, status_outcome
from etcdlift.operations.upgrade.words import plan_outcome
from etcdlift.operations.usage.survey import survey_usage, watch_seconds
from etcdlift.operations.usage.words import usage_outcome
from etcdlift.operations.verification.audit import audit
from etcdlift.report.outcome import Outcome
from etcdlift.spec.health import HealthPolicy


def preflight(args: Namespace) -> Outcome:
    with read_only(args.cluster) as cluster:
        return findings_outcome(make_plan(cluster, args.to, args.strategy, args.purge_v2).findings)


def plan(args: Namespace) -> Outcome:
    with read_only(args.cluster) as cluster:
        return plan_outcome(make_plan(cluster, args.to, args.strategy, args.purge_v2))


def rehearse(args: Namespace) -> Outcome:
    target = {"to": args.to, "strategy": args.strategy, "purge_v2": args.purge_v2}
    return run_flow("rehearse", args.cluster, backup=args.backup, **target)


def status(args: Namespace) -> Outcome:
    with read_only(args.cluster) as cluster:
        return status_outcome(read_status(cluster))


def verify(args: Namespace) -> Outcome:
    with read_only(args.cluster) as cluster:
        return audit_outcome(audit(cluster))


def v2_usage(args: Namespace) -> Outcome:
    seconds = watch_seconds(args.watch)
    with read_only(args.cluster) as cluster:
        return usage_outcome(survey_usage(cluster, seconds))


def config(args: Namespace) -> Outcome:
    if args.apply:
        return run_own_flow(args)
    with read_only(args.cluster) as cluster:
        require_listed(cluster)
        return drift_outcome(*inspect_configs(cluster))


def health(args: Namespace) -> Outcome:
    if not args.remediate:
        with read_only(args.cluster) as cluster:
            apply_policy(cluster, args.policy)
            return health_outcome(diagnose(cluster, run_pass(cluster)))
    if args.policy:
        policy_from(Path(args.policy), HealthPolicy())  # a bad file is refused before Prefect starts
        args.policy = os.path.abspath(args.policy)
    return run_own_flow(args)


def metrics(args: Namespace) -> Outcome:
    file = text_file(args.output)
    with read_only(args.cluster) as cluster:
        return publish(take_readings(cluster), file)


def backup(args: Namespace) -> Outcome:
    if not args.list:
        return run_flow("backup", args.cluster)
    with read_only(args.cluster) as cluster:
        try:
            journal = cluster.journal
        except LiftError as error:  # the list is needed most when the hosts are gone
            cluster.observer.say(f"Owners are judged by the hosts' addresses alone: {error.headline}")
            return listing(read_without_hosts(cluster), {})
        catalogue = read_catalogue(cluster)
        return listing(catalogue, needed_backups(journal) | ways_back(catalogue.own, journal.migration))
