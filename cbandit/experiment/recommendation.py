"""Takes a run's answer to new rows."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cbandit.config.log import LogSpec
from cbandit.config.table import DataSpec, LabelledSpec
from cbandit.contexts.reading import read_sheet
from cbandit.errors import InputError, RunError, suggest
from cbandit.experiment import limits
from cbandit.experiment.jobs import Entry, Outcome
from cbandit.experiment.plan import Plan
from cbandit.experiment.runner import reopen
from cbandit.experiment.training import Bench, Training
from cbandit.experiment.worker import one_thread
from cbandit.play import Feedback
from cbandit.results.folder import Run, RunFolder
from cbandit.results.records import JobRecord
from cbandit.streams import Streams
