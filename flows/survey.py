from prefect import flow

from etcdlift.blocks.cluster import resolve_cluster
from etcdlift.flows.fleet import conduct_fleet
from etcdlift.operations.fleet import survey as surveying
from etcdlift.operations.fleet.naming import choose
from etcdlift.operations.fleet.survey import SurveyResult


@flow(name="etcdlift-survey", flow_run_name="survey", persist_result=False)
def survey(clusters: list[str], labels: list[str] | None = None, html: str | None = None) -> SurveyResult:
    """Shows one row for each cluster. It changes nothing.

    Args:
        clusters: Cluster files, folders of them, or the names of saved cluster blocks.
        labels: Only the clusters with these labels, each written as NAME=VALUE.
        html: A file to write the survey to, as one page.
    """

    def work(_: object) -> SurveyResult:
        surveying.check_page(html)
        return surveying.survey(choose(clusters, labels or (), resolve_cluster), html)

    return conduct_fleet("survey", work)
