"""serve.py LIBRARIES SERVICE PORT: make one service's database, then serve it on loopback.

Run by Debian's Python in the directory of the config files. Imports take most of the time, so a
service is one process: fake:// carries its RPC, and its management commands run in forks.
"""

import gc
import io
import os
import site
import sqlite3
import sys
import time
from pathlib import Path
from wsgiref.simple_server import make_server

LIBRARIES, SERVICE, PORT = sys.argv[1], sys.argv[2], int(sys.argv[3])
CONFIG = ["--config-file", str(Path(f"{SERVICE}.conf").absolute())]


def manage(main, *arguments):
    if not (child := os.fork()):
        sys.argv = [f"{SERVICE}-manage", *CONFIG, *arguments]
        try:
            code = main()
        except SystemExit as stop:
            code = stop.code
        os._exit(1 if code else 0)
    assert os.waitpid(child, 0)[1] == 0, f"{arguments} failed"


def wait_for(flag):
    while not Path(flag).exists():
        time.sleep(0.1)


def keystone():
    from keystone.cmd.manage import main
    from keystone.server import wsgi

    manage(main, "db_sync")
    owner = ["--keystone-user", str(os.getuid()), "--keystone-group", str(os.getgid())]
    manage(main, "fernet_setup", *owner)
    url = ["--bootstrap-public-url", f"http://127.0.0.1:{PORT}/v3"]
    manage(main, "bootstrap", "--bootstrap-password=secret", "--bootstrap-region-id=One", *url)
    os.environ["OS_KEYSTONE_CONFIG_FILES"] = CONFIG[1]
    make_server("127.0.0.1", PORT, wsgi.initialize_public_application()).serve_forever()


def placement():
    from placement import wsgi

    os.environ["OS_PLACEMENT_CONFIG_DIR"] = str(Path.cwd())
    make_server("127.0.0.1", PORT, wsgi.init_application()).serve_forever()


def glance():
    from glance.cmd import api
    from glance.db.sqlalchemy import models
    from sqlalchemy import create_engine

    models.BASE.metadata.create_all(create_engine("sqlite:///glance.db"))
    api.main()


def neutron():
    from neutron.cmd.eventlet import server
    from neutron.db.migration.models import head
    from neutron.plugins.ml2.managers import MechanismManager
    from sqlalchemy import create_engine

    def bind_port(_, context):
        context._binding.vif_type, context._binding.vif_details = "ovs", "{}"

    MechanismManager.bind_port = bind_port  # there is no network to plug a port into
    head.get_metadata().create_all(create_engine("sqlite:///neutron.db"))
    server.main()


def nova():
    import nova.cmd.manage
    from nova import config, context, objects, service
    from nova.db.api import models as api_models
    from nova.db.main import models
    from nova.virt.fake import FakeDriver
    from oslo_log import log
    from sqlalchemy import create_engine

    def spawn(driver, context, instance, *arguments, spawn=FakeDriver.spawn, **options):
        if reason := instance.metadata.get("fail-to-spawn"):
            raise nova.exception.BuildAbortException(instance_uuid=instance.uuid, reason=reason)
        spawn(driver, context, instance, *arguments, **options)

    def snapshot(driver, context, instance, image_id, update_task_state):
        """As the libvirt driver, which the fake one leaves short of the upload."""
        from nova.image import glance

        update_task_state(task_state="image_pending_upload")
        update_task_state(task_state="image_uploading", expected_state="image_pending_upload")
        form = {"disk_format": "raw", "container_format": "bare", "properties": {}}
        glance.API().update(context, image_id, form, io.BytesIO(bytes(1024)))

    FakeDriver.spawn, FakeDriver.snapshot = spawn, snapshot
    for name, base in (("nova_api", api_models), ("nova", models), ("cell0", models)):
        base.BASE.metadata.create_all(create_engine(f"sqlite:///{name}.db"))
    cell0 = f"sqlite:///{Path.cwd()}/cell0.db"
    manage(nova.cmd.manage.main, "cell_v2", "map_cell0", "--database_connection", cell0)
    manage(nova.cmd.manage.main, "cell_v2", "create_cell", "--name", "cell1")
    config.parse_args(sys.argv)
    log.setup(config.CONF, "nova")
    objects.register_all()
    api = service.WSGIService("osapi_compute")
    wait_for("catalog")
    for name in ("conductor", "scheduler", "compute"):
        service.Service.create(binary=f"nova-{name}", topic=name).start()
    objects.host_mapping.discover_hosts(context.get_admin_context())
    api.start()
    time.sleep(86400)


def cinder():
    import eventlet

    eventlet.monkey_patch()
    from cinder import objects

    objects.register_all()
    from cinder import coordination, rpc, service
    from cinder.common import config
    from cinder.db import migration
    from cinder.volume import driver
    from oslo_log import log

    class Disks(driver.VolumeDriver):
        """100 GB that store nothing. An image takes as long to copy as the file `hold` exists."""

        def clone_image(self, *_):
            while Path("hold").exists():
                time.sleep(0.1)
            return None, True

        def copy_volume_to_image(self, context, volume, image_service, image_meta):
            assert not Path("fail-to-upload").exists()
            image_service.update(context, image_meta["id"], {}, io.BytesIO(bytes(1024)))

        def get_volume_stats(self, refresh=False):
            sizes = {"total_capacity_gb": 100, "free_capacity_gb": 100, "reserved_percentage": 0}
            return {"volume_backend_name": "disks", "storage_protocol": "iSCSI", **sizes}

        def initialize_connection(self, *_):
            return {"driver_volume_type": "iscsi", "data": {}}

        def nothing(self, *_, **__):
            pass

        check_for_setup_error = create_volume = delete_volume = terminate_connection = nothing
        create_export = ensure_export = remove_export = create_cloned_volume = nothing

    globals()["Disks"] = Disks
    config.CONF(CONFIG, project="cinder")
    log.setup(config.CONF, "cinder")
    migration.db_sync()
    rpc.init(config.CONF)
    coordination.COORDINATOR.start()
    service.Service.create(host="fake1@disks", service_name="disks", binary="cinder-volume").start()
    service.Service.create(binary="cinder-scheduler").start()
    api = service.WSGIService("osapi_volume")
    api.start()
    time.sleep(86400)


if __name__ == "__main__":
    site.addsitedir(LIBRARIES)
    gc.set_threshold(200_000)
    sys.argv = [SERVICE, *CONFIG]
    database = sqlite3.connect(f"{SERVICE}.db")
    database.execute("pragma journal_mode=wal")  # without it, Keystone locks itself out
    database.close()
    globals()[SERVICE]()
