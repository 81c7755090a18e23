from etcdlift.etcd.launch.rewrite import with_image as with_image
