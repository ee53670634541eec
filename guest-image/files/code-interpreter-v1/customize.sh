# Runs inside the new root, once its packages and this folder's tree are in place.

# Otherwise the first plot in every sandbox would wait while matplotlib lists the fonts.
HOME=/root python3 -c 'import matplotlib.font_manager'
mkdir -p /home/user/.cache
cp -r /root/.cache/matplotlib /home/user/.cache/
chown -R user: /home/user/.cache
