"""Enrollment methods by task name."""

from livecls.enrollment.tasks.base import EnrollmentTask
from livecls.enrollment.tasks.keywords import KeywordEnrollment
from livecls.enrollment.tasks.scenes import SceneEnrollment
from livecls.enrollment.tasks.sounds import SoundEnrollment

ENROLLMENT_TASKS: dict[str, EnrollmentTask] = {
    "keywords": KeywordEnrollment(),
    "sounds": SoundEnrollment(),
    "scenes": SceneEnrollment(),
}
