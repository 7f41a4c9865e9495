import traceback
from types import SimpleNamespace

import pytest

from worker.config.settings import Settings
from worker.processes.broker import DELIVER, celery_app
from worker.processes.tasks import TaskFailedError, Tasks


def test_an_unexpected_error_reaches_celery_without_its_text(tmp_path):
    def run(_):
        raise ValueError("planted".upper())

    settings = Settings(data_dir=tmp_path)
    app = celery_app(settings)
    Tasks(app, settings).delivery = SimpleNamespace(run=run)
    with pytest.raises(TaskFailedError, match="Unexpected ValueError") as failure:
        app.tasks[DELIVER](1)
    assert "PLANTED" not in "".join(traceback.format_exception(failure.value))
