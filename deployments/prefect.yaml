# Every flow, for workers that have etcdlift installed:
#
#   etcdlift deployments > prefect.yaml
#   prefect deploy --all
#   prefect deployment run etcdlift-upgrade/fleet -p cluster=prod
#
# To schedule a flow, give its entry one schedule for each cluster:
#
#   schedules:
#     - {interval: 60, parameters: {cluster: prod}}
name: etcdlift
pull: [] # the flows come with the package

definitions:
  fleet: &fleet
    name: fleet
    tags: [etcdlift]
    work_pool: {name: etcdlift}

deployments:
  - <<: *fleet
    entrypoint: etcdlift.flows.backup.backup
  - <<: *fleet
    entrypoint: etcdlift.flows.binaries.binaries
  - <<: *fleet
    entrypoint: etcdlift.flows.config.config
  - <<: *fleet
    entrypoint: etcdlift.flows.defrag.defrag
  - <<: *fleet
    entrypoint: etcdlift.flows.externalize.externalize
  - <<: *fleet
    entrypoint: etcdlift.flows.health.health
  - <<: *fleet
    entrypoint: etcdlift.flows.metrics.metrics
  - <<: *fleet
    entrypoint: etcdlift.flows.plan.plan
  - <<: *fleet
    entrypoint: etcdlift.flows.preflight.preflight
  - <<: *fleet
    entrypoint: etcdlift.flows.purge_v2.purge_v2
  - <<: *fleet
    entrypoint: etcdlift.flows.reattach_ttls.reattach_ttls
  - <<: *fleet
    entrypoint: etcdlift.flows.recover.recover
  - <<: *fleet
    entrypoint: etcdlift.flows.rehearse.rehearse
  - <<: *fleet
    entrypoint: etcdlift.flows.remove_member.remove_member
  - <<: *fleet
    entrypoint: etcdlift.flows.renew_certs.renew_certs
  - <<: *fleet
    entrypoint: etcdlift.flows.replace_member.replace_member
  - <<: *fleet
    entrypoint: etcdlift.flows.restart.restart
  - <<: *fleet
    entrypoint: etcdlift.flows.restore.restore
  - <<: *fleet
    entrypoint: etcdlift.flows.rollback.rollback
  - <<: *fleet
    entrypoint: etcdlift.flows.rollout.rollout
  - <<: *fleet
    entrypoint: etcdlift.flows.scale_up.scale_up
  - <<: *fleet
    entrypoint: etcdlift.flows.status.status
  - <<: *fleet
    entrypoint: etcdlift.flows.survey.survey
  - <<: *fleet
    entrypoint: etcdlift.flows.upgrade.upgrade
  - <<: *fleet
    entrypoint: etcdlift.flows.v2_usage.v2_usage
  - <<: *fleet
    entrypoint: etcdlift.flows.verify.verify
